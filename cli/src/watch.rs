//! Watching one object, through any break in the connection.

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::ResourceExt;
use kube::runtime::{WatchStreamExt, watcher};
use pg_api::Failure;
use pg_api::run::Progress;
use pg_progress::Display;

use crate::error::{Error, Result};
use crate::kubernetes::{Kind, Session};

pub struct Watch<K> {
    events: BoxStream<'static, Result<watcher::Event<K>, watcher::Error>>,
    /// As it was last seen.
    pub object: K,
    is_listed: bool,
    pub display: Display,
}

impl<K: Kind> Watch<K> {
    pub fn new(session: &Session, object: K) -> Result<Self> {
        let config = watcher::Config::default()
            .fields(&format!("metadata.name={}", object.name_any()))
            .timeout(60);
        let events = watcher(session.api::<K>()?, config)
            .default_backoff()
            .boxed();
        Ok(Self {
            events,
            object,
            is_listed: false,
            display: Display::default(),
        })
    }

    /// Waits for news of the object, and says whether it is still there.
    pub async fn advance(&mut self) -> Result<bool> {
        loop {
            match self
                .events
                .next()
                .await
                .ok_or_else(|| Failure::internal("the watch ended"))?
            {
                Ok(watcher::Event::Apply(new) | watcher::Event::InitApply(new))
                    if new.uid() == self.object.uid() =>
                {
                    (self.object, self.is_listed) = (new, true);
                    return Ok(true);
                }
                Ok(watcher::Event::Init) => self.is_listed = false,
                Ok(watcher::Event::InitDone) if self.is_listed => {}
                Ok(watcher::Event::Delete(last)) => {
                    self.object = last;
                    return Ok(false);
                }
                Ok(_) => return Ok(false),
                Err(error) => match refusal(error) {
                    Ok(refused) => return Err(refused.into()),
                    Err(why) => self.display.say(&format!(
                        "lost the connection to the cluster, and trying again: {why}"
                    )),
                },
            }
        }
    }

    /// Shows `step` until `is_over` holds of the object, or it is gone. The work goes on after Ctrl-C.
    pub async fn until(mut self, step: &str, is_over: impl Fn(&K) -> bool) -> Result<K> {
        self.display.show(&Progress {
            step: step.into(),
            ..Default::default()
        });
        let mut slow = std::pin::pin!(futures::FutureExt::fuse(tokio::time::sleep(
            std::time::Duration::from_secs(60)
        )));
        while !is_over(&self.object) {
            tokio::select! {
                is_there = self.advance() => if !is_there? { break },
                () = &mut slow => self.display.say("still waiting; `kubectl get jobs,events` shows what is going on"),
                _ = tokio::signal::ctrl_c() => return Err(Error::Detached),
            }
        }
        Ok(self.object)
    }
}

/// An error that trying again will not mend, or else the words of one that it may.
fn refusal(error: watcher::Error) -> Result<kube::Error, String> {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status)
            if matches!(status.code, 401 | 403 | 404) =>
        {
            Ok(kube::Error::Api(status))
        }
        other => Err(pg_api::text::root_cause(&other)),
    }
}
