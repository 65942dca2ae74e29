//! Helpers that let one struct serve as stored form, GraphQL output and GraphQL input.

use std::borrow::Cow;

use async_graphql::parser::types::Field;
use async_graphql::registry::Registry;
use async_graphql::{
    ContextSelectionSet, InputType, InputValueError, InputValueResult, OutputType, Positioned, ServerResult, Value,
};
use serde::{Deserialize, Deserializer, Serialize};

/// Optional in input, where null means the default; never null in output.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Defaulted<T>(pub T);

impl<T> std::ops::Deref for Defaulted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Defaulted<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Option::deserialize(deserializer)?.unwrap_or_default()))
    }
}

impl<T: InputType + Default> InputType for Defaulted<T> {
    type RawValueType = T::RawValueType;

    fn type_name() -> Cow<'static, str> {
        T::type_name()
    }

    fn qualified_type_name() -> String {
        <Option<T> as InputType>::qualified_type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        <Option<T> as InputType>::create_type_info(registry)
    }

    fn parse(value: Option<Value>) -> InputValueResult<Self> {
        Ok(Self(Option::parse(value).map_err(InputValueError::propagate)?.unwrap_or_default()))
    }

    fn to_value(&self) -> Value {
        self.0.to_value()
    }

    fn as_raw_value(&self) -> Option<&Self::RawValueType> {
        self.0.as_raw_value()
    }
}

impl<T: OutputType> OutputType for Defaulted<T> {
    fn type_name() -> Cow<'static, str> {
        T::type_name()
    }

    fn qualified_type_name() -> String {
        T::qualified_type_name()
    }

    fn create_type_info(registry: &mut Registry) -> String {
        T::create_type_info(registry)
    }

    async fn resolve(&self, ctx: &ContextSelectionSet<'_>, field: &Positioned<Field>) -> ServerResult<Value> {
        self.0.resolve(ctx, field).await
    }
}

/// Declares, from one list of fields with their defaults, a struct and its patch. In the patch an
/// omitted field keeps its value and null restores the default. Flatten them into GraphQL types.
macro_rules! patchable {
    (
        $(#[doc = $doc:literal])*
        pub struct $target:ident / $patch:ident {
            $($(#[doc = $field_doc:literal])* pub $field:ident: $type:ty = $default:expr,)*
        }
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, async_graphql::SimpleObject)]
        #[serde(default)]
        pub struct $target {
            $($(#[doc = $field_doc])* pub $field: $type,)*
        }

        impl $target {
            /// Returns the function that gets the value of the field whose GraphQL name is `name`.
            pub fn find_graphql_getter(name: &str) -> Option<fn(&Self) -> async_graphql::Value> {
                let getter: fn(&Self) -> async_graphql::Value = pastey::paste! {
                    match name {
                        $(stringify!([<$field:lower_camel>]) => |target| async_graphql::InputType::to_value(&target.$field),)*
                        _ => return None,
                    }
                };
                Some(getter)
            }
        }

        impl Default for $target {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize, async_graphql::InputObject)]
        #[serde(default, deny_unknown_fields)]
        pub struct $patch {
            $(
                $(#[doc = $field_doc])*
                #[serde(skip_serializing_if = "async_graphql::MaybeUndefined::is_undefined")]
                pub $field: async_graphql::MaybeUndefined<$type>,
            )*
        }

        impl $patch {
            pub fn apply(self, mut target: $target) -> $target {
                $(match self.$field {
                    async_graphql::MaybeUndefined::Undefined => {}
                    async_graphql::MaybeUndefined::Null => target.$field = $default,
                    async_graphql::MaybeUndefined::Value(value) => target.$field = value,
                })*
                target
            }
        }

        /// The patch that turns the default into `target`.
        impl From<$target> for $patch {
            fn from(target: $target) -> Self {
                let default = <$target>::default();
                Self {
                    $($field: if target.$field == default.$field {
                        async_graphql::MaybeUndefined::Undefined
                    } else {
                        async_graphql::MaybeUndefined::Value(target.$field)
                    },)*
                }
            }
        }
    };
}
pub(crate) use patchable;
