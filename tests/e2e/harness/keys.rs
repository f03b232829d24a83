//! An age key pair, made by the real `age-keygen`.

use tempfile::NamedTempFile;

use super::process::run;

pub struct AgeKey {
    pub public: String,
    pub private: String,
    /// A file with the private key.
    pub file: NamedTempFile,
}

impl AgeKey {
    pub fn new() -> Self {
        let private = run("age-keygen").ok().out;
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, &private).unwrap();
        Self {
            public: run("age-keygen -y").arg(file.path()).ok().out.trim().into(),
            private,
            file,
        }
    }
}
