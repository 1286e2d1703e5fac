SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra, a.item_name, a.description, a.initial_bid, a.reserve,
    a.expires, a.seller, a.category, a.date_time AS opened, a.extra AS auction_extra
FROM bids b JOIN auctions a ON b.auction = a.id
WHERE a.category = 10
