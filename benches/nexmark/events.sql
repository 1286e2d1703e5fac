SET 'table.local-time-zone' = 'UTC';
SET 'parallelism.default' = '2';
SET 'pipeline.object-reuse' = 'true';
SET 'execution.checkpointing.interval' = '1s';
SET 'execution.checkpointing.dir' = 'file://{dir}/checkpoints';
SET 'rest.bind-address' = '127.0.0.1';
SET 'jobmanager.bind-host' = '127.0.0.1';
SET 'taskmanager.bind-host' = '127.0.0.1';

CREATE TABLE events (
    `time` BIGINT,
    Person ROW<id BIGINT, name STRING, city STRING, state STRING>,
    Auction ROW<id BIGINT, seller BIGINT, category BIGINT>,
    Bid ROW<auction BIGINT, bidder BIGINT, price BIGINT, date_time BIGINT, extra STRING>,
    ts AS TO_TIMESTAMP_LTZ(`time`, 3),
    WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'file://{dir}/events', 'format' = 'json');

CREATE VIEW persons AS
SELECT Person.id, Person.name, Person.city, Person.state, ts FROM events WHERE Person IS NOT NULL;

CREATE VIEW auctions AS
SELECT Auction.id, Auction.seller, Auction.category, ts FROM events WHERE Auction IS NOT NULL;

CREATE VIEW bids AS
SELECT Bid.auction, Bid.bidder, Bid.price, Bid.date_time, Bid.extra, ts FROM events WHERE Bid IS NOT NULL;
