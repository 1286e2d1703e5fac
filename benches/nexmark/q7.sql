WITH windowed AS (SELECT * FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND)))
SELECT b.auction, b.bidder, b.price, b.date_time, b.extra
FROM windowed b JOIN (
    SELECT MAX(price) AS most, window_start, window_end FROM windowed GROUP BY window_start, window_end
) m ON b.window_start = m.window_start AND b.window_end = m.window_end AND b.price = m.most
