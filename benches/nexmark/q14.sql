SELECT auction, bidder, CAST(0.908 AS DOUBLE) * price AS price, date_time, extra,
    CASE WHEN HOUR(ts) BETWEEN 8 AND 18 THEN CAST('day' AS STRING) WHEN HOUR(ts) <= 6 OR HOUR(ts) >= 20 THEN 'night' ELSE 'other' END AS time_of_day,
    CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS c_count
FROM bids
WHERE CAST(0.908 AS DOUBLE) * price > 1000000 AND CAST(0.908 AS DOUBLE) * price < 50000000
