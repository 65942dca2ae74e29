//! Parses only the part of a payload that a step uses.
//!
//! Building the objects of a payload takes most of a step's time, and most steps read little of it. So a step first
//! receives a projection: the top-level members whose names occur in its code, behind a proxy. Any other use of the
//! proxy aborts the call, which is then repeated with the full payload. Scripts keep no state, so they cannot observe
//! the first attempt.

use foldhash::HashMap;
use rquickjs::{Atom, Function, Object, Undefined, Value};

use super::json::{parse_frozen_json, parse_frozen_members};
use super::sandbox::{Sandbox, ScriptError};

const MAX_CACHED_NAMES: usize = 4_096;
const MAX_CACHED_NAME_BYTES: usize = 128;

pub(super) struct PayloadProjection<'js> {
    filter: MemberFilter<'js>,
    /// One object serves all payloads, since `proxy` lets no script change it.
    members: Object<'js>,
    proxy: Value<'js>,
    /// The keys that the current payload has set in `members`.
    assigned_keys: Vec<Atom<'js>>,
}

impl<'js> PayloadProjection<'js> {
    pub fn new(sandbox: &Sandbox<'js>, code: &str) -> Result<Self, ScriptError> {
        let projection: Object = sandbox.helpers.create_projection.call((code,))?;
        Ok(Self {
            filter: MemberFilter { is_projected: projection.get("isProjected")?, cache: HashMap::default() },
            members: projection.get("members")?,
            proxy: projection.get("proxy")?,
            assigned_keys: Vec::new(),
        })
    }

    /// Returns the value of `source_payload`. A payload that is not an object is parsed in full.
    pub fn load_payload(&mut self, sandbox: &Sandbox<'js>, payload: &str) -> Result<Value<'js>, ScriptError> {
        let select_key =
            |name: &str| Ok(self.filter.get_key(sandbox, name)?.inspect(|key| self.assigned_keys.push(key.clone())));
        if parse_frozen_members(sandbox, payload, &self.members, select_key).is_err() {
            sandbox.context.catch();
            return parse_frozen_json(sandbox, payload);
        }
        Ok(self.proxy.clone())
    }

    /// Must follow each `load_payload`, so that the next payload does not inherit members.
    pub fn clear(&mut self) -> Result<(), ScriptError> {
        for key in self.assigned_keys.drain(..) {
            self.members.set(key, Undefined)?;
        }
        Ok(())
    }
}

/// Decides which members the projection has.
struct MemberFilter<'js> {
    is_projected: Function<'js>,
    cache: HashMap<String, Option<Atom<'js>>>,
}

impl<'js> MemberFilter<'js> {
    /// Returns None if the projection omits the member `name`.
    #[inline]
    fn get_key(&mut self, sandbox: &Sandbox<'js>, name: &str) -> Result<Option<Atom<'js>>, ScriptError> {
        match self.cache.get(name) {
            Some(key) => Ok(key.clone()),
            None => self.compute_key(sandbox, name),
        }
    }

    #[cold]
    fn compute_key(&mut self, sandbox: &Sandbox<'js>, name: &str) -> Result<Option<Atom<'js>>, ScriptError> {
        let is_projected: bool = self.is_projected.call((name,))?;
        let key = if is_projected { Some(Atom::from_str(sandbox.context.clone(), name)?) } else { None };
        if self.cache.len() < MAX_CACHED_NAMES && name.len() <= MAX_CACHED_NAME_BYTES {
            self.cache.insert(name.into(), key.clone());
        }
        Ok(key)
    }
}
