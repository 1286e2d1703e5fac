//! Records, rows, transactions and a cluster's status as lines of text. The command and the HTTP routes both take and give these.

pub mod decode;
pub mod failure;
pub mod json_record;
pub mod lines;
pub mod record_lines;
pub mod rows;
pub mod status;
pub mod steps;
pub mod tables;
