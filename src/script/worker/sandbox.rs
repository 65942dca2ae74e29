//! One QuickJS runtime with its limits. It compiles user code, and converts exceptions to `ScriptFailure`.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use rquickjs::context::EvalOptions;
use rquickjs::function::Opt;
use rquickjs::{Atom, Context, Ctx, Function, Object, Runtime, Value};

use super::watchdog::Watchdog;
use crate::data::compute_sha256_hex;
use crate::limits::{MAX_LOG_ENTRY_CHARS, MAX_SCRIPT_MEMORY_BYTES, MAX_STEP_LOG_ENTRIES};
use crate::script::outcome::{LogEntry, LogEntryKind, ScriptFailure};

const MAX_STACK_BYTES: usize = 2 << 20;
/// The file name of the user's code in stack traces.
const USER_FILE_NAME: &str = "script";
/// The engine's error for a failed allocation. It has no class or code of its own.
const OUT_OF_MEMORY_MESSAGE: &str = "InternalError: out of memory";

pub(super) enum ScriptError {
    /// For an exception, the engine holds the thrown value.
    Engine(rquickjs::Error),
    /// The worker rejects the code or a value, with this message.
    Rejected(String),
}

impl From<rquickjs::Error> for ScriptError {
    fn from(error: rquickjs::Error) -> Self {
        Self::Engine(error)
    }
}

/// The object that `prelude.js` returns, which documents each member.
pub(super) struct Helpers<'js> {
    pub create_big_int: Function<'js>,
    pub create_exact_decimal: Function<'js>,
    pub create_long_number: Function<'js>,
    pub create_projection: Function<'js>,
    pub create_row_prototype: Function<'js>,
    pub define_unreadable_field: Function<'js>,
    pub encode_object: Function<'js>,
    pub freeze: Function<'js>,
    pub freeze_deeply: Function<'js>,
    pub prevent_extensions: Function<'js>,
    pub log_overwrites: Function<'js>,
    pub record_prototype: Object<'js>,
    pub record_prototype_with_update_ts: Object<'js>,
    describe_thrown: Function<'js>,
    get_source: Function<'js>,
}

impl<'js> Helpers<'js> {
    fn from_object(helpers: &Object<'js>) -> rquickjs::Result<Self> {
        Ok(Self {
            create_big_int: helpers.get("createBigInt")?,
            create_exact_decimal: helpers.get("createExactDecimal")?,
            create_long_number: helpers.get("createLongNumber")?,
            create_projection: helpers.get("createProjection")?,
            create_row_prototype: helpers.get("createRowPrototype")?,
            define_unreadable_field: helpers.get("defineUnreadableField")?,
            encode_object: helpers.get("encodeObject")?,
            freeze: helpers.get("freeze")?,
            freeze_deeply: helpers.get("freezeDeeply")?,
            prevent_extensions: helpers.get("preventExtensions")?,
            log_overwrites: helpers.get("logOverwrites")?,
            record_prototype: helpers.get("recordPrototype")?,
            record_prototype_with_update_ts: helpers.get("recordPrototypeWithUpdateTs")?,
            describe_thrown: helpers.get("describeThrown")?,
            get_source: helpers.get("getSource")?,
        })
    }
}

/// The state of the current row, which the engine's callbacks change.
#[derive(Default)]
struct RowState {
    /// The step whose entries are logged. None for expressions, which have no log.
    step_number: Cell<Option<i32>>,
    log: RefCell<Vec<LogEntry>>,
    has_created_promise: Cell<bool>,
    /// The script used a part of the payload that its `PayloadProjection` lacks.
    needs_full_payload: Cell<bool>,
}

impl RowState {
    fn add_log_entry(&self, message: String, field: Option<String>) {
        let Some(step) = self.step_number.get() else { return };
        let kind = if field.is_some() { LogEntryKind::Overwrite } else { LogEntryKind::Message };
        let mut log = self.log.borrow_mut();
        if log.len() < MAX_STEP_LOG_ENTRIES {
            log.push(LogEntry { kind, step, message, field });
        } else if log.len() == MAX_STEP_LOG_ENTRIES {
            let message =
                format!("A step logs at most {MAX_STEP_LOG_ENTRIES} entries for a record. Later entries were dropped.");
            log.push(LogEntry { kind: LogEntryKind::Message, step, message, field: None });
        }
    }
}

pub(super) struct Sandbox<'js> {
    pub context: Ctx<'js>,
    pub helpers: Helpers<'js>,
    /// The keys of the last parsed JSON document, in order. The next document usually has the same keys.
    pub json_key_cache: RefCell<Vec<(String, Atom<'js>)>>,
    watchdog: Arc<Watchdog>,
    row_state: Rc<RowState>,
    is_poisoned: Cell<bool>,
    may_throw: Cell<bool>,
}

/// Creates a runtime, and calls `callback` with its sandbox.
pub(super) fn run_in_sandbox(
    watchdog: Arc<Watchdog>,
    callback: impl FnOnce(&Sandbox<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let runtime = Runtime::new().map_err(io::Error::other)?;
    runtime.set_memory_limit(MAX_SCRIPT_MEMORY_BYTES);
    runtime.set_max_stack_size(MAX_STACK_BYTES);
    let row_state = Rc::<RowState>::default();
    runtime.set_interrupt_handler(Some(Box::new({
        let watchdog = watchdog.clone();
        let row_state = row_state.clone();
        move || watchdog.has_timed_out() || row_state.needs_full_payload.get()
    })));
    runtime.set_promise_hook(Some(Box::new({
        let row_state = row_state.clone();
        move |_, _, _, _| row_state.has_created_promise.set(true)
    })));
    let context = Context::full(&runtime).map_err(io::Error::other)?;
    context.with(|context| callback(&Sandbox::new(context, watchdog, row_state).map_err(io::Error::other)?))
}

impl<'js> Sandbox<'js> {
    fn new(context: Ctx<'js>, watchdog: Arc<Watchdog>, row_state: Rc<RowState>) -> rquickjs::Result<Self> {
        let add_log_entry = Function::new(context.clone(), {
            let row_state = row_state.clone();
            move |message, field: Opt<String>| row_state.add_log_entry(message, field.0)
        })?;
        let request_full_payload = Function::new(context.clone(), {
            let row_state = row_state.clone();
            move || row_state.needs_full_payload.set(true)
        })?;
        context.eval::<Function, _>(include_str!("locale.js"))?.call::<_, ()>(())?;
        let prelude: Function = context.eval(include_str!("prelude.js"))?;
        let helpers: Object = prelude.call((add_log_entry, request_full_payload, MAX_LOG_ENTRY_CHARS))?;
        let library: Function = context.eval(include_str!("library.js"))?;
        let exact_decimal_class: Value = helpers.get("ExactDecimal")?;
        library.call::<_, ()>((exact_decimal_class, Function::new(context.clone(), hash_input)?))?;
        context.eval::<Function, _>(include_str!("lockdown.js"))?.call::<_, ()>((helpers.clone(),))?;
        Ok(Self {
            context,
            helpers: Helpers::from_object(&helpers)?,
            json_key_cache: RefCell::default(),
            watchdog,
            row_state,
            is_poisoned: Cell::new(false),
            may_throw: Cell::new(false),
        })
    }

    pub fn compile_step(&self, code: &str) -> Result<Function<'js>, ScriptError> {
        self.compile_function(&format!("function (record) {{\n{code}\n}}"), code)
    }

    pub fn compile_expression(&self, parameters: &[&str], expression: &str) -> Result<Function<'js>, ScriptError> {
        let expression = expression.trim_end().trim_end_matches(';');
        let source = format!("function ({}) {{ return (\n{expression}\n); }}", parameters.join(", "));
        self.compile_function(&source, expression)
    }

    /// `source` is a function expression whose second line starts `user_code`.
    fn compile_function(&self, source: &str, user_code: &str) -> Result<Function<'js>, ScriptError> {
        if user_code.contains('\0') {
            return Err(ScriptError::Rejected("The code contains a NUL character. Write it as \\0.".into()));
        }
        let mut options = EvalOptions::default();
        options.filename = Some(USER_FILE_NAME.into());
        let Ok(value) = self.context.eval_with_options::<Value, _>(format!("({source})"), options) else {
            return Err(ScriptError::Rejected(self.describe_compile_error(user_code)));
        };
        if let Some(function) = value.into_function()
            && self.helpers.get_source.call((function.clone(),)).is_ok_and(|actual: String| actual == source)
        {
            return Ok(function);
        }
        // The code outside the function has run, and may have declared a global variable.
        self.is_poisoned.set(true);
        Err(ScriptError::Rejected("SyntaxError: the code closes a bracket that it did not open.".into()))
    }

    fn describe_compile_error(&self, user_code: &str) -> String {
        let thrown = self.context.catch();
        let message = self.describe_thrown(&thrown);
        if !message.starts_with("SyntaxError") {
            self.is_poisoned.set(true);
        }
        let lines: Vec<_> = user_code.split('\n').collect();
        match find_source_position(&thrown) {
            Some((line, column)) if line <= lines.len() => format!("{message} (line {line}, column {column})"),
            Some(_) => format!(
                "SyntaxError: the code ends too early, or its brackets do not match (line {}, column {})",
                lines.len(),
                lines.last().map_or(0, |last| last.chars().count()) + 1
            ),
            None => message,
        }
    }

    /// `program_json` is the program that runs next.
    pub fn begin_program(&self, program_json: &[u8]) {
        self.may_throw.set(memchr::memmem::find(program_json, b"throw").is_some());
    }

    /// Enables the log until `take_log`.
    pub fn begin_step(&self, step_number: i32) {
        self.row_state.step_number.set(Some(step_number));
    }

    /// Attributes later failures to the expression at `index`.
    pub fn begin_expression(&self, index: usize) {
        self.watchdog.set_expression_index(index);
    }

    /// Returns the log entries since the last call as a JSON array, or None if there are none.
    pub fn take_log(&self) -> Option<Vec<u8>> {
        self.row_state.step_number.set(None);
        let log = self.row_state.log.take();
        if log.is_empty() { None } else { serde_json::to_vec(&log).ok() }
    }

    /// Whether the last result must be discarded, and its row run again with the full payload. Clears the flag.
    pub fn take_needs_full_payload(&self) -> bool {
        self.row_state.needs_full_payload.take()
    }

    /// Whether the runtime must not run another row, because it ran out of time or memory or may hold state.
    pub fn is_poisoned(&self) -> bool {
        self.is_poisoned.get() || self.watchdog.has_timed_out()
    }

    /// Must follow each call into the engine. It clears the pending exception and the job queue.
    pub fn finish_call<T>(&self, result: Result<T, ScriptError>) -> Result<T, ScriptFailure> {
        let mut result = result.map_err(|error| self.convert_error(error));
        if self.row_state.has_created_promise.get() {
            while self.context.drain_jobs().is_err() && !self.watchdog.has_timed_out() {}
            self.row_state.has_created_promise.set(false);
            let message = "Scripts are synchronous: they cannot use promises, async or import.";
            result = Err(self.convert_error(ScriptError::Rejected(message.into())));
        }
        result
    }

    fn convert_error(&self, error: ScriptError) -> ScriptFailure {
        let thrown = self.context.catch();
        let location = find_source_position(&thrown).map(|(line, _)| format!(" (line {line})")).unwrap_or_default();
        if self.watchdog.has_timed_out() {
            return self.watchdog.build_timeout_failure(&location);
        }
        if self.row_state.needs_full_payload.get() {
            // The caller discards this failure.
            return ScriptFailure::default();
        }
        let message = match error {
            ScriptError::Rejected(message) => message,
            ScriptError::Engine(rquickjs::Error::Exception) if !self.is_out_of_memory(&thrown) => {
                self.describe_thrown(&thrown)
            }
            ScriptError::Engine(
                rquickjs::Error::Exception | rquickjs::Error::Allocation | rquickjs::Error::Unknown,
            ) => OUT_OF_MEMORY_MESSAGE.into(),
            ScriptError::Engine(other) => other.to_string(),
        };
        let message = if message.starts_with(OUT_OF_MEMORY_MESSAGE) {
            self.is_poisoned.set(true);
            format!("The script exceeded the memory limit of {} MiB{location}.", MAX_SCRIPT_MEMORY_BYTES >> 20)
        } else {
            message + &location
        };
        ScriptFailure { expression_index: self.watchdog.get_expression_index(), message, timed_out: false }
    }

    /// The engine throws null when it has no memory left for an error object, and does not mark that null. The script
    /// threw it if the script has a `throw` and the process has never been as large as the memory limit.
    fn is_out_of_memory(&self, thrown: &Value<'js>) -> bool {
        thrown.is_null()
            && (!self.may_throw.get() || read_peak_memory_bytes().is_some_and(|peak| peak >= MAX_SCRIPT_MEMORY_BYTES))
    }

    fn describe_thrown(&self, thrown: &Value<'js>) -> String {
        match self.helpers.describe_thrown.call((thrown.clone(),)) {
            Ok(message) => message,
            Err(_) if self.context.catch().is_null() => OUT_OF_MEMORY_MESSAGE.into(),
            Err(_) => "The script threw a value that cannot be converted to text".into(),
        }
    }
}

/// Implements `sha256` for `library.js`, which passes bytes as hex.
fn hash_input(input: String, is_hex: bool) -> Option<String> {
    let bytes = if is_hex { hex::decode(input).ok()? } else { input.into_bytes() };
    Some(compute_sha256_hex(&bytes))
}

/// Returns the peak resident memory of this process. None outside Linux.
fn read_peak_memory_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kilobytes.parse::<usize>().ok()? << 10)
}

/// Returns the line and column of the innermost stack frame that is in the user's code.
fn find_source_position(thrown: &Value<'_>) -> Option<(usize, usize)> {
    let stack = thrown.as_exception()?.stack()?;
    stack.lines().find_map(|frame| {
        let mut parts = frame.trim_end_matches(')').rsplitn(3, ':');
        let column = parts.next()?.parse().ok()?;
        let line = parts.next()?.parse::<usize>().ok()?;
        let file_name = parts.next()?.rsplit([' ', '(']).next()?;
        // The first line is the function header that `compile_function` received.
        (file_name == USER_FILE_NAME).then_some((line.saturating_sub(1).max(1), column))
    })
}
