WITH timed AS (SELECT bidder, PROCTIME() AS arrival FROM bids)
SELECT bidder, COUNT(*) AS bid_count
FROM TABLE(TUMBLE(TABLE timed, DESCRIPTOR(arrival), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end
