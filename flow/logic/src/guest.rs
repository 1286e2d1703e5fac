//! WebAssembly guests. Each record gets a new instance, so a guest keeps nothing of its own.
//!
//! A guest exports `memory` and `process()`, and may import these from `tailrace`:
//!
//! | Import                      | Does                                                          |
//! |-----------------------------|---------------------------------------------------------------|
//! | `input(at, room) -> length` | Copies the record's JSON, if it fits, and returns its length  |
//! | `emit(at, length)`          | Gives a record of JSON                                        |
//! | `fail(at, length)`          | Ends, and sends the record to the error stream with this text |
//! | `load(at, room) -> length`  | Like `input`, for the state of the record's key               |
//! | `store(at, length)`         | Replaces that state                                           |

use wasmi::{
    Caller, CompilationMode, Config, Engine, Error, Extern, Linker, Module, Store, StoreLimits,
    StoreLimitsBuilder, TrapCode, TypedFunc,
};

use crate::{Fault, Scope};

const EMITTED_BYTES_MAX: usize = 16 << 20;
const STATE_BYTES_MAX: usize = 512 << 10;
const REASON_BYTES_MAX: usize = 1 << 10;
const TABLE_ELEMENTS_MAX: usize = 1 << 16;

pub struct Guest {
    module: Module,
    digest: u64,
    linker: Linker<Call>,
    fuel: u64,
    memory_bytes: usize,
}

/// What a guest has made of a record.
#[derive(Debug, Default)]
pub struct GuestOutput {
    pub records: Vec<Vec<u8>>,
    /// If it has stored any.
    pub state: Option<Vec<u8>>,
}

struct Call {
    limits: StoreLimits,
    input: Vec<u8>,
    state: Vec<u8>,
    output: GuestOutput,
    emitted_bytes: usize,
}

/// It shows all that tells one guest from another.
impl std::fmt::Debug for Guest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        (self.digest, self.fuel, self.memory_bytes).fmt(formatter)
    }
}

impl Guest {
    /// Takes a module in the binary or the text format.
    pub fn compile(bytes: &[u8], fuel: u64, memory_bytes: usize) -> Result<Self, Fault> {
        let mut config = Config::default();
        // Compiling lazily would take its fuel from whichever record came first.
        config.consume_fuel(true).compilation_mode(CompilationMode::Eager);
        let engine = Engine::new(&config);
        let module = Module::new(&engine, bytes).map_err(|error| {
            let text = error.to_string();
            let lines = Vec::from_iter(text.lines().take(2).map(str::trim));
            format!("it is not WebAssembly: {}", lines.join(" ").replace("--> <anon>:", "at "))
        })?;
        let linker = link(&engine).map_err(|error| error.to_string())?;
        let guest =
            Self { module, digest: xxhash_rust::xxh3::xxh3_64(bytes), linker, fuel, memory_bytes };
        guest.instantiate(&mut guest.store(&[], &[]))?;
        Ok(guest)
    }

    pub fn keeps_state(&self) -> bool {
        self.module.imports().any(|import| matches!(import.name(), "load" | "store"))
    }

    /// After a fault, nothing that it has emitted or stored counts.
    pub fn run(&self, record: &[u8], state: &[u8], scope: &Scope) -> Result<GuestOutput, Fault> {
        let mut store = self.store(record, state);
        let result = self.instantiate(&mut store).and_then(|(process, memory_bytes)| {
            scope.spend(256 + memory_bytes as u64 / 128)?;
            process.call(&mut store, ()).map_err(|error| self.explain(&error))
        });
        let used = self.fuel - store.get_fuel().unwrap_or(0);
        scope.effort.update(|effort| effort + used);
        scope.spend(used / 16)?;
        result.map(|()| store.into_data().output)
    }

    fn store(&self, record: &[u8], state: &[u8]) -> Store<Call> {
        let limits = StoreLimitsBuilder::new().memory_size(self.memory_bytes).memories(1);
        let limits = limits.table_elements(TABLE_ELEMENTS_MAX).tables(4).build();
        let (input, state, output) = (record.into(), state.into(), GuestOutput::default());
        let call = Call { limits, input, state, output, emitted_bytes: 0 };
        let mut store = Store::new(self.module.engine(), call);
        store.limiter(|call| &mut call.limits);
        store.set_fuel(self.fuel).expect("the engine counts fuel");
        store
    }

    /// With the size of its memory.
    fn instantiate(&self, store: &mut Store<Call>) -> Result<(TypedFunc<(), ()>, usize), Fault> {
        let instance = self.linker.instantiate_and_start(&mut *store, &self.module);
        let instance = instance.map_err(|error| {
            let limit = self.memory_bytes >> 10;
            format!("the guest cannot start, with {limit} KiB of memory at most: {error}")
        })?;
        let memory = instance.get_memory(&*store, "memory").map(|memory| memory.data_size(&*store));
        let exports = instance.get_typed_func(&*store, "process").ok().zip(memory);
        exports.ok_or("the guest must export `memory`, and `process` without parameters".into())
    }

    fn explain(&self, error: &Error) -> Fault {
        match error.as_trap_code() {
            Some(TrapCode::OutOfFuel) => format!("the guest has used up its fuel of {}", self.fuel),
            Some(trap) => format!("the guest has trapped: {trap}"),
            None => format!("the guest has failed: {error}"),
        }
    }
}

/// A range of the guest's memory, which it pays for.
fn reach<'a>(
    caller: &'a mut Caller<Call>,
    at: u32,
    length: usize,
) -> Result<(&'a mut [u8], &'a mut Call), Error> {
    let fuel = caller.get_fuel()?.checked_sub(16 + length as u64 / 8);
    caller.set_fuel(fuel.ok_or(TrapCode::OutOfFuel)?)?;
    let memory = caller.get_export("memory").and_then(Extern::into_memory);
    let (bytes, call) = memory.ok_or(TrapCode::MemoryOutOfBounds)?.data_and_store_mut(caller);
    Ok((bytes.get_mut(at as usize..at as usize + length).ok_or(TrapCode::MemoryOutOfBounds)?, call))
}

fn give(
    mut caller: Caller<Call>,
    at: u32,
    room: u32,
    pick: fn(&Call) -> &[u8],
) -> Result<u32, Error> {
    let length = pick(caller.data()).len();
    if length <= room as usize {
        let (bytes, call) = reach(&mut caller, at, length)?;
        bytes.copy_from_slice(pick(call));
    }
    Ok(length as u32)
}

fn link(engine: &Engine) -> Result<Linker<Call>, Error> {
    let emit = |mut caller: Caller<Call>, at: u32, length: u32| {
        let (bytes, call) = reach(&mut caller, at, length as usize)?;
        call.emitted_bytes += bytes.len() + size_of::<Vec<u8>>();
        if call.emitted_bytes > EMITTED_BYTES_MAX {
            return Err(Error::new("it emits more than the limit of 16 MiB for one record"));
        }
        call.output.records.push(bytes.into());
        Ok(())
    };
    let store = |mut caller: Caller<Call>, at: u32, length: u32| {
        let (bytes, call) = reach(&mut caller, at, length as usize)?;
        if bytes.len() > STATE_BYTES_MAX {
            return Err(Error::new("it stores more than the limit of 512 KiB for one key"));
        }
        call.output.state = Some(bytes.into());
        Ok(())
    };
    let fail = |mut caller: Caller<Call>, at: u32, length: u32| -> Result<(), Error> {
        let (bytes, _) = reach(&mut caller, at, (length as usize).min(REASON_BYTES_MAX))?;
        Err(Error::new(String::from_utf8_lossy(bytes)))
    };
    let input =
        |caller: Caller<Call>, at: u32, room: u32| give(caller, at, room, |call| &call.input);
    let load = |caller: Caller<Call>, at: u32, room: u32| {
        give(caller, at, room, |call| call.output.state.as_ref().unwrap_or(&call.state))
    };
    let mut linker = Linker::new(engine);
    linker.func_wrap("tailrace", "input", input)?.func_wrap("tailrace", "load", load)?;
    linker.func_wrap("tailrace", "emit", emit)?.func_wrap("tailrace", "store", store)?;
    linker.func_wrap("tailrace", "fail", fail)?;
    Ok(linker)
}
