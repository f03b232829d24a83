//! An age key pair, made by the real `age-keygen`.

use tempfile::NamedTempFile;

use super::run;

pub struct AgeKey {
    pub public: String,
    pub private: String,
    pub file: NamedTempFile,
}

impl AgeKey {
    pub fn new() -> Self {
        let (private, file) = (run("age-keygen").ok().out, NamedTempFile::new().unwrap());
        std::fs::write(&file, &private).unwrap();
        Self {
            public: run("age-keygen -y").arg(file.path()).ok().out.trim().into(),
            private,
            file,
        }
    }
}
