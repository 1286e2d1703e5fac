//! One module for each subcommand.

pub mod append;
pub mod backup;
pub mod bench;
pub mod certs;
pub mod check_tail;
pub mod client;
pub mod cluster;
pub mod consume;
pub mod cursor;
pub mod dev;
pub mod doctor;
pub mod flow;
pub mod group;
pub mod index;
pub mod init;
pub mod manual;
pub mod node;
pub mod read;
pub mod status;
pub mod stream;
pub mod table;
pub mod token;
pub mod top;
pub mod transact;
pub mod trim;
pub mod verify;
