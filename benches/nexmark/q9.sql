SELECT id, item_name, description, initial_bid, reserve, expires, seller, category, date_time, extra, price, bid_time, bidder, bid_extra
FROM (
    SELECT a.id, a.item_name, a.description, a.initial_bid, a.reserve, a.expires, a.seller, a.category, a.date_time, a.extra,
        b.price, b.date_time AS bid_time, b.bidder, b.extra AS bid_extra,
        ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.date_time ASC, b.bidder DESC) AS place
    FROM auctions a JOIN bids b ON a.id = b.auction AND b.date_time BETWEEN a.date_time AND a.expires
)
WHERE place <= 1
