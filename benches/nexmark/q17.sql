SELECT auction, DATE_FORMAT(window_start, 'yyyy-MM-dd') AS `date`,
    COUNT(*) AS placed,
    COUNT(*) FILTER (WHERE price < 10000) AS low_placed,
    COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_placed,
    COUNT(*) FILTER (WHERE price >= 1000000) AS high_placed,
    MIN(price) AS min_price,
    MAX(price) AS max_price,
    SUM(price) AS total_price,
    AVG(price) AS mean_price
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY auction, window_start, window_end
