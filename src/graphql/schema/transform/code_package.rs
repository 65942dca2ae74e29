use async_graphql::{Context, Object, SimpleObject};

use crate::data::{DateTime, Long};
use crate::error::Result;
use crate::graphql::context::ContextExt;
use crate::transform::CodeVersion;

/// Holds the package's latest version.
pub struct CodePackageNode(pub CodeVersion);

/// A named, versioned script that JavaScript steps can share.
#[Object(name = "CodePackage")]
impl CodePackageNode {
    /// The name that steps refer to as `codeName`. Unique, ignoring case.
    fn name(&self) -> &str {
        &self.0.name
    }

    /// The latest version, which starts at 1 and is incremented by each change. Pass it as `expectedVersion`.
    fn version(&self) -> Long {
        Long(self.0.version)
    }

    /// The JavaScript of the latest version, which modifies the variable `record`.
    fn code(&self) -> &str {
        &self.0.code
    }

    /// The purpose of the package. Null if none was given.
    fn description(&self) -> Option<&str> {
        self.0.description.as_deref()
    }

    /// All versions of the package, newest first.
    async fn history(&self, ctx: &Context<'_>) -> Result<Vec<CodeVersionNode>> {
        let versions = ctx.services().transforms.code_packages.list_code_versions(&self.0.name).await?;
        ctx.count_response_objects(versions.len())?;
        Ok(versions.into_iter().map(CodeVersionNode::from).collect())
    }
}

/// One saved version of a code package.
#[derive(SimpleObject)]
#[graphql(name = "CodeVersion")]
struct CodeVersionNode {
    /// The version number.
    version: Long,
    /// The JavaScript of this version.
    code: String,
    /// The subject of the token that saved this version.
    created_by: String,
    /// When this version was saved.
    created_at: DateTime,
}

impl From<CodeVersion> for CodeVersionNode {
    fn from(CodeVersion { version, code, created_by, created_at, .. }: CodeVersion) -> Self {
        Self { version: Long(version), code, created_by, created_at: created_at.into() }
    }
}
