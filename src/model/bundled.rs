//! The models that are compiled into the library, with their training recipes.

/// The name of the lip model that is used unless another is set.
pub const DEFAULT_MODEL: &str = "grid";

/// A model that is compiled into the library.
pub struct BundledModel {
    /// The name that selects the model.
    pub name: &'static str,
    /// The TOML text of the recipe.
    pub recipe: &'static str,
    /// The contents of the model file.
    pub weights: &'static [u8],
}

macro_rules! include_model {
    ($name:literal) => {
        BundledModel {
            name: $name,
            recipe: include_str!(concat!("../../models/", $name, ".toml")),
            weights: include_bytes!(concat!("../../models/", $name, ".safetensors")),
        }
    };
}

/// All bundled models.
pub static BUNDLED_MODELS: &[BundledModel] =
    &[include_model!("grid"), include_model!("grid-lfs"), include_model!("grid-words")];

impl BundledModel {
    /// Returns the bundled model called `name`.
    pub fn from_name(name: &str) -> Option<&'static Self> {
        BUNDLED_MODELS.iter().find(|bundled| bundled.name == name)
    }

    /// Returns the names of all bundled models, separated by commas.
    pub fn format_names() -> String {
        BUNDLED_MODELS.iter().map(|bundled| bundled.name).collect::<Vec<_>>().join(", ")
    }
}
