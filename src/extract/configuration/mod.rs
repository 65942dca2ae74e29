//! The definitions of extracts: configurations, and the named resources that they refer to.

mod input;
mod model;
mod name_template;
mod output;
pub mod queries;
mod query;
mod resolved;
pub mod resource_queries;
mod resources;
mod source;
pub mod validation;

pub use input::{ExtractConfigurationInput, ExtractConfigurationPatch};
pub use model::{
    Configuration, ExtractStatus, ExtractType, KafkaTargetConfig, Settings, UploadSpace, get_checkpoint_owner,
};
pub use name_template::{NameTemplate, NameValues};
pub use queries::ConfigurationFilter;
pub use query::{Aggregation, DynamicFilter, ExtractQuery, RelativeDate, as_slice};
pub use resolved::{ResolvedConfiguration, list_store_usages};
pub use resources::{BalanceQuery, D365Config, DimensionSet, NamedResource, Versioned};
pub use source::{Source, SourceSchema};
