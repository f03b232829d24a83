//! A command on a real terminal.

use tempfile::TempDir;

use super::process::{Cmd, run};
use super::values::assert_says;
use super::wait::wait_for;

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
        let screen = wait_for(phrase, || {
            let screen = self.tmux("capture-pane -p").ok().out;
            let has_ended = screen.contains("\nexit ");
            (has_ended || screen.contains(phrase)).then_some(screen)
        });
        assert_says(&screen, &[phrase]);
        screen
    }

    /// The screen with its colours. Lines that the terminal had to wrap are joined again.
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
