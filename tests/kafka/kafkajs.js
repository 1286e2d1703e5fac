// node kafkajs.js produce BOOTSTRAP TOPIC COMPRESSION < RECORDS
// node kafkajs.js consume BOOTSTRAP TOPIC COUNT > RECORDS
//
// The records are a JSON list of [key, value, headers, timestamp], with bytes in hexadecimal.
import { readFileSync } from "node:fs";

import * as zstd from "@bokuweb/zstd-wasm";
import kafkajs from "kafkajs";
import lz4 from "lz4js";
import snappy from "snappyjs";

const { CompressionCodecs, CompressionTypes, Kafka, Partitioners, logLevel } = kafkajs;
const [action, bootstrap, topic, argument] = process.argv.slice(2);
const kafka = new Kafka({ brokers: bootstrap.split(","), logLevel: logLevel.NOTHING });
const toBytes = (hex) => (hex === null ? null : Buffer.from(hex, "hex"));
const toHex = (bytes) => bytes?.toString("hex") ?? null;

async function produce() {
  await zstd.init();
  // It has only gzip by itself.
  const packers = { Snappy: snappy.compress, LZ4: lz4.compress, ZSTD: zstd.compress };
  for (const [name, pack] of Object.entries(packers)) {
    const codec = { compress: async (encoder) => Buffer.from(pack(encoder.buffer)) };
    CompressionCodecs[CompressionTypes[name]] = () => codec;
  }
  const compression = ["none", "gzip", "snappy", "lz4", "zstd"].indexOf(argument);
  const messages = JSON.parse(readFileSync(0, "utf8")).map(([key, value, pairs, timestamp]) => {
    const headers = {};
    pairs.forEach(([name, own]) => (headers[name] ??= []).push(toBytes(own)));
    return { key: toBytes(key), value: toBytes(value), headers, timestamp: String(timestamp) };
  });
  const producer = kafka.producer({ idempotent: true, createPartitioner: Partitioners.DefaultPartitioner });
  await producer.connect();
  await producer.send({ topic, compression, messages });
  await producer.disconnect();
}

async function consume() {
  const [consumer, records] = [kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 }), []];
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await new Promise((resolve, reject) => {
    const eachMessage = async ({ message: { key, value, headers = {}, timestamp } }) => {
      const pairs = Object.entries(headers).flatMap(([name, all]) => [all].flat().map((own) => [name, toHex(own)]));
      if (records.push([toHex(key), toHex(value), pairs, Number(timestamp)]) === Number(argument)) {
        resolve(undefined);
      }
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
  console.log(JSON.stringify(records));
}

await (action === "produce" ? produce() : consume());
