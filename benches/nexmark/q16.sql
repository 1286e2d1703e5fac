SELECT channel, DATE_FORMAT(window_start, 'yyyy-MM-dd') AS `date`,
    DATE_FORMAT(TO_TIMESTAMP_LTZ(MAX(date_time), 3), 'HH:mm') AS `minute`,
    COUNT(*) AS placed,
    COUNT(*) FILTER (WHERE price < 10000) AS low_placed,
    COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_placed,
    COUNT(*) FILTER (WHERE price >= 1000000) AS high_placed,
    COUNT(DISTINCT bidder) AS bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bidders,
    COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000) AS high_bidders,
    COUNT(DISTINCT auction) AS items,
    COUNT(DISTINCT auction) FILTER (WHERE price < 10000) AS low_items,
    COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_items,
    COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_items
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY channel, window_start, window_end
