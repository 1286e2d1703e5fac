SELECT bidder, COUNT(*) AS bid_count, MIN(date_time) AS opened, MAX(date_time) + 10000 AS closed
FROM bids GROUP BY bidder, SESSION(ts, INTERVAL '10' SECOND)
