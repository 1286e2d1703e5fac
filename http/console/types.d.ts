// What the routes answer, as far as the console reads it. openapi.json has all of it.

interface ClusterNode {
  id: number;
  address: string;
  state: string;
  duty: string;
  release: string | null;
  parts: number;
  tasks: number;
  kafka: string | null;
  disk_full: boolean;
  damaged: number;
  memory_used_bytes: number | null;
  memory_budget_bytes: number | null;
}

interface ClientCounters {
  token: string;
  address: string;
  transport: string;
  sent_bytes: number;
  slowed_ns: number;
}

interface NodeCounters {
  node: number;
  boot: string;
  appended_records: number;
  appended_bytes: number;
  table_reads: number;
  table_writes: number;
  ack_buckets: number[];
  disk_write_buckets: number[];
  clients: ClientCounters[];
}

interface Cluster {
  cluster_id: string;
  durability: string;
  view: number;
  leader: number;
  sequencers: number[];
  controller: number | null;
  trouble: string | null;
  warnings: string[];
  restoring: boolean;
  nodes: ClusterNode[];
  shards: { id: number; state: string; replicas: number[]; catching_up: number[] }[];
  gaps: { from: number; until: number }[];
  prefixes: string[] | null;
  quotas: { token: string; rate_bytes_per_second: number | null; storage_bytes: number | null; used_bytes: number | null; full: boolean }[];
  counters: NodeCounters[];
}

interface StreamInfo {
  name: string;
  first_offset: number;
  next_offset: number;
  bytes: number;
  max_age_seconds: number | null;
  max_bytes: number | null;
}

interface LogRecord {
  offset: number;
  timestamp: string;
  key?: string | null;
  key_base64?: string;
  value?: string | null;
  value_base64?: string;
}

interface Consumer {
  kind: string;
  name: string;
  stream: string | null;
  lag_records: number;
  lag_seconds: number | null;
  workers?: number;
  in_flight?: number;
  dead_letters?: number;
}

interface IndexInfo {
  name: string;
  fields: { path: string; type: string }[];
  unique: boolean;
  ready: boolean;
  failure: string | null;
  entries: number;
}

interface TableInfo {
  name: string;
  key: string | null;
  tablets: number;
  rows: number;
  bytes: number;
  state: string;
  ttl_seconds?: number;
  indexes: IndexInfo[];
}

interface FlowInfo {
  name: string;
  state: string;
  version: number;
  tasks: number;
}

interface Task {
  task: number;
  operators: string[];
  node: number | null;
  backlog: number;
  records_in: number;
  records_out: number;
  errors: number;
  state_bytes: number;
  watermark: string | null;
  idle: boolean;
  trouble: string | null;
  held_back_by: string | null;
}

interface Operator {
  name: string;
  kind: string;
  inputs: string[];
  stream: string | null;
  table: string | null;
}

interface Flow {
  name: string;
  state: string;
  version: number;
  tasks: Task[];
  operators: Operator[];
  errors_stream: string;
  versions: { version: number; time: string; method: string; changed: string[] }[];
}

/** One of the console's pages. `refresh` is called every second while it is shown. */
interface Page {
  title: string;
  parts: Node[];
  refresh: () => Promise<void>;
}
