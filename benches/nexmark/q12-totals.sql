SELECT bidder, COUNT(*) AS bid_count
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY bidder, window_start, window_end
