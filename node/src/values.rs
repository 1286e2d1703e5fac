//! Values as a config spells them. The command takes the same.

use byte_unit::Byte;

pub fn check_address(address: &str) -> Result<(), String> {
    match address.rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0) =>
        {
            Ok(())
        }
        _ => Err(format!("{address:?} is not HOST:PORT, such as 127.0.0.1:7460")),
    }
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = Byte::parse_str(text, true).ok().map(Byte::as_u64).filter(|&bytes| bytes > 0);
    bytes.ok_or("it must be a size above zero, such as 500MB or 1GiB")
}
