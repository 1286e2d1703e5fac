SELECT category, AVG(price) AS price
FROM (
    SELECT MAX(b.price) AS price, a.category
    FROM auctions a JOIN bids b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
    GROUP BY a.id, a.category
)
GROUP BY category
