//! Looks up, opens, saves and deletes data stores by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::address::get_credential_scope;
use super::client::StoreClient;
use super::definition::{self, DataStore};
use super::input::{DataStoreInput, ParsedInput};
use crate::auth::{MaskKey, SecretKey};
use crate::catalog::{Catalog, Conn, Tx, check_version, retain_intact};
use crate::connector::{AllowedPaths, Connector, Endpoint};
use crate::data::{AppliedDefinition, DefinitionKind, Json, fold_case};
use crate::error::{Error, Problems, Result};
use crate::revision::{Change, DefinitionState, lock_definitions, record_change};

/// The built-in store of the integration tables.
pub const TABLES_STORE_NAME: &str = "tables";
/// The built-in store of the server's `files` directory.
const FILES_STORE_NAME: &str = "files";

pub fn is_tables_store(name: &str) -> bool {
    fold_case(name) == TABLES_STORE_NAME
}

#[derive(Clone)]
pub struct DataStoreRegistry(Arc<Inner>);

struct Inner {
    catalog: Catalog,
    secret_key: SecretKey,
    allowed_paths: AllowedPaths,
    built_in_stores: [OpenStore; 2],
    /// By folded name. Clients are cached because they own the connection pools.
    open_stores: Arc<Mutex<HashMap<String, OpenStore>>>,
    /// By folded name. Empty except in the result of `preview_stores`.
    pending_stores: HashMap<String, StoreClient>,
}

/// A client, and the definition that it was created from.
#[derive(Clone)]
struct OpenStore {
    definition: DataStore,
    client: StoreClient,
}

/// A validated definition that is not saved yet.
struct StoreEdit {
    old: Option<DataStore>,
    new: DataStore,
}

impl DataStoreRegistry {
    pub fn new(
        catalog: Catalog,
        secret_key: SecretKey,
        allowed_paths: AllowedPaths,
        tables_connector: Arc<dyn Connector>,
    ) -> Result<Self> {
        let tables = OpenStore {
            definition: DataStore::new_built_in(-1, TABLES_STORE_NAME, "tables:"),
            client: StoreClient::Database(tables_connector).with_name(TABLES_STORE_NAME),
        };
        let definition = DataStore::new_built_in(-2, FILES_STORE_NAME, "file:.");
        let client = StoreClient::new(&Endpoint::from_url(&definition.url), &allowed_paths)?;
        let built_in_stores = [tables, OpenStore { definition, client }];
        Ok(Self(Arc::new(Inner {
            catalog,
            secret_key,
            allowed_paths,
            built_in_stores,
            open_stores: Arc::default(),
            pending_stores: HashMap::default(),
        })))
    }

    /// The key by which transfers hash masked values, the same for all stores.
    pub fn get_mask_key(&self) -> MaskKey {
        self.0.secret_key.derive_mask_key()
    }

    /// Opens the store as a source or destination of tables.
    pub async fn open_connector(&self, name: &str) -> Result<Arc<dyn Connector>> {
        self.open_store(name).await?.to_connector().ok_or_else(|| {
            Error::invalid_input(format!("The data store \"{name}\" has no tables; only extracts can use it."))
        })
    }

    pub async fn open_store(&self, name: &str) -> Result<StoreClient> {
        self.open_store_with_connection(&mut self.0.catalog.get_connection().await?, name).await
    }

    /// Like `open_store`, for a caller that already holds a catalog connection or transaction.
    pub async fn open_store_with_connection(&self, conn: &mut Conn, name: &str) -> Result<StoreClient> {
        if let Some(store) = self.find_built_in(name) {
            return Ok(store.client.clone());
        }
        if let Some(client) = self.0.pending_stores.get(&fold_case(name)) {
            return Ok(client.clone());
        }
        let definition = self.get_definition(conn, name).await?;
        definition.require_intact()?;
        let mut open_stores = self.0.open_stores.lock();
        if let Some(store) = open_stores.get(&fold_case(name))
            && store.definition == definition
        {
            return Ok(store.client.clone());
        }
        let client = self.create_client(&definition)?;
        open_stores.insert(fold_case(name), OpenStore { definition, client: client.clone() });
        Ok(client)
    }

    fn create_client(&self, definition: &DataStore) -> Result<StoreClient> {
        let name = &definition.name;
        let secrets = self.decrypt_secrets(definition).ok_or_else(|| {
            Error::failed(format!(
                "The secrets of the data store \"{name}\" were encrypted with another key. Restore that key, or save \
                 the secrets again."
            ))
        })?;
        let endpoint = Endpoint { url: definition.url.clone(), options: definition.options.0.clone(), secrets };
        Ok(StoreClient::new(&endpoint, &self.0.allowed_paths)?.with_name(name))
    }

    pub async fn get_definition(&self, conn: &mut Conn, name: &str) -> Result<DataStore> {
        match self.find_built_in(name) {
            Some(store) => Ok(store.definition.clone()),
            None => definition::find_store(conn, name).await?.ok_or_else(|| Error::not_found(DataStore::KIND, name)),
        }
    }

    /// Returns all definitions in name order, including the built-in ones.
    pub async fn list_definitions(&self, conn: &mut Conn) -> Result<Vec<DataStore>> {
        let mut definitions = definition::list_stores(conn).await?;
        definitions.extend(self.0.built_in_stores.iter().map(|store| store.definition.clone()));
        definitions.sort_by_cached_key(|store| fold_case(&store.name));
        Ok(definitions)
    }

    /// Creates or replaces a store, without connecting to it. A store that would not change keeps its version.
    pub async fn save_store(
        &self,
        tx: &mut Tx,
        input: DataStoreInput,
        expected_version: Option<i64>,
        author: &str,
    ) -> Result<(DataStore, AppliedDefinition)> {
        lock_definitions(tx).await?;
        let StoreEdit { old, new } = self.prepare_edit(tx, input, expected_version).await?;
        if let Some(old) = &old
            && self.has_same_content(old, &new)
        {
            return Ok((old.clone(), AppliedDefinition::unchanged(DefinitionKind::DataStore, &old.name)));
        }
        let before = old.map(|old| self.build_state(&old));
        let change = Change::new(DefinitionKind::DataStore, before, Some(self.build_state(&new)));
        let saved = definition::save_store(tx, new).await?;
        Ok((saved, record_change(tx, author, change).await?))
    }

    /// Connects to the store as `save_store` would define it, and saves nothing. See `StoreClient::test_connection`.
    pub async fn test_store(&self, input: DataStoreInput) -> Result<String> {
        let edit = self.prepare_edit(&mut self.0.catalog.get_connection().await?, input, None).await?;
        self.create_client(&edit.new)?.test_connection().await
    }

    /// Does not check whether the store is in use.
    pub async fn delete_store(&self, tx: &mut Tx, name: &str, author: &str) -> Result<AppliedDefinition> {
        lock_definitions(tx).await?;
        let store = self.get_definition(tx, name).await?;
        if store.is_built_in() {
            return Err(Error::invalid_field("name", format!("The built-in data store \"{name}\" cannot be deleted.")));
        }
        definition::delete_store(tx, name).await?;
        let (registry, folded_name) = (self.clone(), fold_case(name));
        tx.after_commit(move || drop(registry.0.open_stores.lock().remove(&folded_name)));
        record_change(tx, author, Change::new(DefinitionKind::DataStore, Some(self.build_state(&store)), None)).await
    }

    /// Returns the saved stores without their secrets. With `lists_secrets`, `secrets` has their names, each with null.
    /// A corrupt definition is skipped and reported in `warnings`.
    pub async fn export_stores(
        &self,
        conn: &mut Conn,
        lists_secrets: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<DataStoreInput>> {
        let mut stores = self.list_definitions(conn).await?;
        stores.retain(|store| !store.is_built_in());
        retain_intact(&mut stores, warnings, DataStore::require_intact);
        let mut inputs = Vec::new();
        for store in stores {
            let mut input = store.to_input();
            if lists_secrets && store.encrypted_secrets.is_some() {
                let names = self.list_secret_names(&store).into_iter();
                input.secrets = Some(Json(names.map(|name| (name, serde_json::Value::Null)).collect()));
            }
            inputs.push(input);
        }
        Ok(inputs)
    }

    /// Returns no names if the secrets were encrypted with another key.
    pub fn list_secret_names(&self, store: &DataStore) -> Vec<String> {
        self.decrypt_secrets(store).unwrap_or_default().into_keys().collect()
    }

    /// Returns a registry that opens the stores as they will be once `inputs` are applied, and `tables` by
    /// `tables_connector`. It is only for planning. Fails with the problems of all inputs.
    pub async fn preview_stores(
        &self,
        inputs: &[DataStoreInput],
        tables_connector: Arc<dyn Connector>,
    ) -> Result<Self> {
        let Inner { catalog, secret_key, allowed_paths, built_in_stores, open_stores, .. } = &*self.0;
        let mut conn = catalog.get_connection().await?;
        let mut pending_stores = HashMap::default();
        let mut problems = Problems::default();
        for (index, input) in inputs.iter().enumerate() {
            let edit = self.prepare_edit(&mut conn, input.clone(), None).await;
            if let Some(StoreEdit { old, new }) = problems.collect_errors(&format!("dataStores[{index}]"), edit)?
                && !old.is_some_and(|old| self.has_same_content(&old, &new))
            {
                pending_stores.insert(fold_case(&new.name), self.create_client(&new)?);
            }
        }
        problems.into_result()?;
        let mut built_in_stores = built_in_stores.clone();
        built_in_stores[0].client = StoreClient::Database(tables_connector).with_name(TABLES_STORE_NAME);
        Ok(Self(Arc::new(Inner {
            catalog: catalog.clone(),
            secret_key: secret_key.clone(),
            allowed_paths: allowed_paths.clone(),
            built_in_stores,
            open_stores: open_stores.clone(),
            pending_stores,
        })))
    }

    /// For the result of `preview_stores`: whether the store `name` differs from the saved one.
    pub fn is_pending(&self, name: &str) -> bool {
        self.0.pending_stores.contains_key(&fold_case(name))
    }

    fn build_state(&self, store: &DataStore) -> DefinitionState {
        let mut state = DefinitionState::new(&store.name, store.version, &store.to_input());
        for (name, secret) in self.decrypt_secrets(store).unwrap_or_default() {
            state = state.with_secret(&format!("secrets.{name}"), &secret);
        }
        state.retain_if_intact(store.require_intact().is_ok())
    }

    /// Validates `input` and merges it with the stored secrets.
    async fn prepare_edit(
        &self,
        conn: &mut Conn,
        input: DataStoreInput,
        expected_version: Option<i64>,
    ) -> Result<StoreEdit> {
        let mut problems = Problems::default();
        if self.find_built_in(&input.name).is_some() {
            problems.add("name", format!("\"{}\" is the name of a built-in data store.", input.name));
        }
        let input = ParsedInput::new(input, &mut problems);

        let old = definition::find_store(conn, &input.name).await?;
        let (id, old_version) = old.as_ref().map_or((0, 0), |old| (old.id, old.version));
        check_version(DataStore::KIND, &input.name, expected_version, old_version)?;

        let mut secrets = BTreeMap::new();
        if let Some(old) = &old
            && get_credential_scope(&old.url, &old.options) == get_credential_scope(&input.url, &input.options)
            && let Some(old_secrets) = self.decrypt_secrets(old)
        {
            secrets = old_secrets;
        }
        input.apply_secret_changes(&mut secrets);
        let encrypted_secrets = self.encrypt_secrets(&secrets)?;

        let endpoint = Endpoint { url: input.url, options: input.options, secrets };
        self.validate_endpoint(&endpoint, &mut problems)?;
        problems.into_result()?;
        let new = DataStore {
            id,
            name: input.name,
            version: old_version + 1,
            url: endpoint.url,
            options: endpoint.options.into(),
            encrypted_secrets,
        };
        Ok(StoreEdit { old, new })
    }

    /// A problem that names no field is attributed to `url`.
    fn validate_endpoint(&self, endpoint: &Endpoint, problems: &mut Problems) -> Result<()> {
        match StoreClient::new(endpoint, &self.0.allowed_paths) {
            Err(Error::InvalidInput(endpoint_problems)) => {
                for problem in endpoint_problems.0 {
                    problems.add(problem.field.unwrap_or_else(|| "url".into()), problem.message);
                }
            }
            other => {
                problems.collect_errors("url", other)?;
            }
        }
        Ok(())
    }

    /// Compares the decrypted secrets, since each encryption uses a random nonce.
    fn has_same_content(&self, old: &DataStore, new: &DataStore) -> bool {
        old.name == new.name
            && old.url == new.url
            && old.options == new.options
            && self.decrypt_secrets(old) == self.decrypt_secrets(new)
    }

    fn find_built_in(&self, name: &str) -> Option<&OpenStore> {
        self.0.built_in_stores.iter().find(|store| store.definition.name == fold_case(name))
    }

    fn encrypt_secrets(&self, secrets: &BTreeMap<String, String>) -> Result<Option<String>> {
        if secrets.is_empty() {
            return Ok(None);
        }
        self.0.secret_key.encrypt(&serde_json::to_string(secrets)?).map(Some)
    }

    /// Returns None if the secrets were encrypted with another key.
    fn decrypt_secrets(&self, store: &DataStore) -> Option<BTreeMap<String, String>> {
        let Some(encrypted) = &store.encrypted_secrets else { return Some(BTreeMap::new()) };
        serde_json::from_str(&self.0.secret_key.decrypt(encrypted)?).ok()
    }
}
