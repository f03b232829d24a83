//! A command on a real terminal.

use tempfile::TempDir;

use super::{Cmd, run, wait_for};

pub struct Terminal(TempDir);

impl Terminal {
    /// The screen shows `exit N` when the command has ended.
    pub fn start(columns: u16, command: &str) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let session = terminal.tmux(&format!("new-session -d -x {columns} -y 40 bash -c"));
        session
            .arg(format!("trap : INT; {command}; echo exit $?; read"))
            .ok();
        terminal
    }

    fn tmux(&self, words: &str) -> Cmd {
        run("tmux -u -S")
            .arg(self.0.path().join("socket"))
            .words(words)
    }

    /// The screen, once it shows the phrase or the command has ended.
    #[track_caller]
    pub fn screen(&self, phrase: &str) -> String {
        let shown = || {
            Some(self.tmux("capture-pane -p").ok().out)
                .filter(|s| s.contains(phrase) || s.contains("\nexit "))
        };
        let screen = wait_for(phrase, shown);
        super::assert_says(&screen, &[phrase]);
        screen
    }

    /// With its colours, and with each line whole that the terminal had to wrap.
    pub fn unwrapped(&self) -> String {
        self.tmux("capture-pane -p -e -J").ok().out
    }

    pub fn press(&self, keys: &str) {
        self.tmux("send-keys").words(keys).ok();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux("kill-server").finish();
    }
}
