SELECT b.auction, b.bidder, b.price, b.date_time, s.label
FROM bids b JOIN default_database.side s ON MOD(b.auction, 10000) = s.number
