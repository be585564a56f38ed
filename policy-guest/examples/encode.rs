//! Makes a component of a module, from stdin to stdout. The host can do that too, but for the
//! built-in policy it would cost every wrapper's start time and memory.

use std::io::{self, Read, Write};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module)?;
    Ok(io::stdout().write_all(&wit_component::ComponentEncoder::default().module(&module)?.encode()?)?)
}
