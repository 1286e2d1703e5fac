SET 'table.local-time-zone' = 'UTC';
SET 'parallelism.default' = '2';
SET 'pipeline.object-reuse' = 'true';
SET 'execution.checkpointing.interval' = '1s';
SET 'execution.checkpointing.dir' = 'file://{dir}/checkpoints';
SET 'rest.bind-address' = '127.0.0.1';
SET 'jobmanager.bind-host' = '127.0.0.1';
SET 'taskmanager.bind-host' = '127.0.0.1';
SET 'table.exec.mini-batch.allow-latency' = '2s';
SET 'table.exec.mini-batch.size' = '50000';

CREATE TABLE side (number BIGINT, label STRING)
WITH ('connector' = 'filesystem', 'path' = 'file://{dir}/side', 'format' = 'json');
