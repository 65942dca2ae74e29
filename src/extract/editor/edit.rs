//! One write of a configuration: the transitions between draft and submitted, the validation, and the save.

use async_graphql::MaybeUndefined;

use super::save;
use crate::auth::Caller;
use crate::catalog::{Tx, check_version};
use crate::data::{AppliedDefinition, DefinitionKind};
use crate::data_store::DataStoreRegistry;
use crate::error::{Error, Problems, Result};
use crate::extract::configuration::{
    Configuration, ExtractConfigurationInput, ExtractConfigurationPatch, ExtractStatus, ResolvedConfiguration, Source,
    SourceSchema, queries, validation,
};
use crate::extract::plan::validate_against_schema;
use crate::revision::build_reused_name_error;

/// A write that is not yet validated. Build, validate and save it in one transaction that locks the definitions.
pub(super) struct Edit {
    new: Configuration,
    /// The submitted configuration that `new` overwrites.
    replaced: Option<Configuration>,
    /// The draft to delete, because `new` is its submitted form and has taken the id of `replaced`.
    submitted_draft: Option<Configuration>,
    /// The problems of the input that were found while building `new`.
    input_problems: Problems,
}

pub(super) enum Validation {
    Passed,
    /// Load the schema of this source, and validate again.
    NeedsSchema(Source),
}

impl Edit {
    /// Submits `input`, in place of `replaced` or as a new configuration.
    pub fn for_submit(input: &ExtractConfigurationInput, replaced: Option<Configuration>) -> Self {
        let (id, version) = replaced.as_ref().map_or((0, 0), |replaced| (replaced.id, replaced.version));
        let new = Configuration {
            id,
            name: input.extract_configuration_name.clone(),
            draft_owner: None,
            replaces_id: None,
            based_on_version: None,
            version,
            definition: input.to_definition().into(),
        };
        Self { new, replaced, submitted_draft: None, input_problems: Problems::default() }
    }

    pub async fn for_create(tx: &mut Tx, caller: &Caller, input: &ExtractConfigurationInput) -> Result<Self> {
        let mut edit = Self::for_submit(input, None);
        if input.status == Some(ExtractStatus::Draft) {
            let origin = queries::find_live(tx, &edit.new.name).await?;
            convert_to_draft(&mut edit.new, caller, origin.as_ref());
        }
        Ok(edit)
    }

    /// Saves `input`, the content of a revision of the configuration `id`. If that has been deleted or submitted since,
    /// `input` replaces the configuration or the caller's draft of the same name, or is created.
    pub async fn for_restore(
        tx: &mut Tx,
        caller: &Caller,
        id: i64,
        input: &ExtractConfigurationInput,
        expected_version: Option<i64>,
    ) -> Result<Self> {
        let name = &input.extract_configuration_name;
        let draft_owner = (input.status == Some(ExtractStatus::Draft)).then(|| caller.subject.clone());
        let old = match queries::find_by_id(tx, id).await? {
            Some(old) if old.draft_owner == draft_owner => Some(old),
            _ if draft_owner.is_some() => queries::find_draft(tx, &caller.subject, name).await?,
            _ => queries::find_live(tx, name).await?,
        };
        check_version(Configuration::KIND, name, expected_version, old.as_ref().map_or(0, |old| old.version))?;
        let Some(old) = old else { return Self::for_create(tx, caller, input).await };
        old.definition.require_structure_scope(caller)?;
        if old.id != id && expected_version.is_none() && *old.definition != input.to_definition() {
            return Err(build_reused_name_error(DefinitionKind::ExtractConfiguration, name, old.version));
        }
        if !old.is_draft() {
            return Ok(Self::for_submit(input, Some(old)));
        }
        let new = Configuration { name: name.clone(), definition: input.to_definition().into(), ..old };
        Ok(Self { new, replaced: None, submitted_draft: None, input_problems: Problems::default() })
    }

    pub async fn for_update(
        tx: &mut Tx,
        caller: &Caller,
        old: Configuration,
        patch: &ExtractConfigurationPatch,
    ) -> Result<Self> {
        let mut new = old.clone();
        let mut input_problems = Problems::default();
        patch.clone().apply_to(&mut new, &mut input_problems);
        let is_draft = match patch.status {
            MaybeUndefined::Undefined => old.is_draft(),
            status => status.value() == Some(&ExtractStatus::Draft),
        };
        if is_draft && !old.is_draft() {
            convert_to_draft(&mut new, caller, Some(&old));
        }
        patch.based_on_version.map_value(|version| version.0).update_to(&mut new.based_on_version);

        let mut edit = Self { new, replaced: None, submitted_draft: None, input_problems };
        if !is_draft {
            edit.submit_update(tx, caller, old).await?;
        }
        Ok(edit)
    }

    /// Makes `new` a submitted configuration. A draft takes over the id, and thus the cursor, of the one it replaces.
    async fn submit_update(&mut self, tx: &mut Tx, caller: &Caller, old: Configuration) -> Result<()> {
        let new = &mut self.new;
        if !old.is_draft() {
            check_version(Configuration::KIND, &old.name, new.based_on_version, old.version)?;
            self.replaced = Some(old);
        } else if let Some(replaced) = queries::find_replaced(tx, new).await? {
            replaced.definition.require_structure_scope(caller)?;
            let expected_version = new.based_on_version.unwrap_or(0);
            check_version(Configuration::KIND, &replaced.name, Some(expected_version), replaced.version)?;
            new.id = replaced.id;
            new.version = new.version.max(replaced.version);
            self.replaced = Some(replaced);
            self.submitted_draft = Some(old);
        }
        new.draft_owner = None;
        new.replaces_id = None;
        new.based_on_version = None;
        Ok(())
    }

    /// Fails with all problems of the edit. `schema` is what the previous call asked for, if any.
    pub async fn validate(
        &self,
        tx: &mut Tx,
        stores: &DataStoreRegistry,
        caller: &Caller,
        schema: Option<&SourceSchema>,
    ) -> Result<Validation> {
        self.new.require_intact()?;
        // The replaced configuration's cursor is kept, and may be a value from an integration table.
        if let Some(replaced) = &self.replaced {
            let replaced = ResolvedConfiguration::load(tx, replaced, &mut Problems::default()).await?;
            caller.require_scopes(&replaced.get_row_scopes())?;
        }
        let mut reference_problems = Problems::default();
        let resolved = ResolvedConfiguration::load(tx, &self.new, &mut reference_problems).await?;
        self.new.definition.require_structure_scope(caller)?;
        caller.require_scopes(&resolved.get_row_scopes())?;
        require_unique_name(tx, &self.new).await?;

        let mut problems = self.input_problems.clone();
        validation::validate_syntax(&resolved, &mut problems);
        if !self.new.is_draft() {
            validation::validate_schedule(&resolved, &mut problems);
        }
        if !self.new.is_draft() && self.affects_output() {
            let source = resolved.find_source();
            // A concurrent edit may have changed the source since `schema` was loaded.
            let schema = schema.filter(|schema| Some(&schema.source) == source.as_ref());
            if let (None, Some(source)) = (schema, source) {
                return Ok(Validation::NeedsSchema(source));
            }
            problems.0.extend(reference_problems.0);
            validation::validate_run_settings(tx, stores, &resolved, &mut problems).await?;
            if let Some(schema) = schema {
                validate_against_schema(&resolved, schema, &mut problems)?;
            }
        }
        problems.into_result()?;
        Ok(Validation::Passed)
    }

    /// If false, the source is not contacted, so that an extract can be paused or ended while its source is down.
    fn affects_output(&self) -> bool {
        let Some(replaced) = &self.replaced else { return true };
        let is_reactivated = replaced.definition.has_ended() && !self.new.definition.has_ended();
        replaced.require_intact().is_err()
            || !replaced.definition.has_same_output(&self.new.definition)
            || is_reactivated
    }

    pub async fn save(self, tx: &mut Tx, author: &str) -> Result<(Configuration, AppliedDefinition)> {
        if let Some(draft) = &self.submitted_draft {
            save::delete_row(tx, draft, author).await?;
        }
        save::save_configuration(tx, self.new, author).await
    }
}

fn convert_to_draft(configuration: &mut Configuration, caller: &Caller, origin: Option<&Configuration>) {
    configuration.id = 0;
    configuration.draft_owner = Some(caller.subject.clone());
    configuration.replaces_id = origin.map(|origin| origin.id);
    configuration.based_on_version = origin.map(|origin| origin.version);
}

/// A name is unique among the live configurations, and among the drafts of each caller.
async fn require_unique_name(tx: &mut Tx, configuration: &Configuration) -> Result<()> {
    let (existing, message_start) = match &configuration.draft_owner {
        Some(owner) => (queries::find_draft(tx, owner, &configuration.name).await?, "You already have a draft"),
        None if configuration.definition.has_ended() => return Ok(()),
        None => (queries::find_live(tx, &configuration.name).await?, "There is already an extract configuration"),
    };
    match existing {
        Some(existing) if existing.id != configuration.id => Err(Error::AlreadyExists(format!(
            "{message_start} named \"{}\". Update it, or choose another name.",
            existing.name
        ))),
        _ => Ok(()),
    }
}
