//! Hearing all that a supervisor has to say, up to its end.

use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};

pub struct Listener<T> {
    news: broadcast::Receiver<T>,
    closing: watch::Receiver<bool>,
}

impl<T: Clone> Listener<T> {
    pub fn new(news: broadcast::Receiver<T>, closing: &watch::Sender<bool>) -> Self {
        Self { news, closing: closing.subscribe() }
    }

    /// None once the agent is closing and all has been had.
    pub async fn next(&mut self) -> Option<T> {
        loop {
            tokio::select! {
                biased;
                news = self.news.recv() => match news {
                    Err(RecvError::Lagged(_)) => {}
                    news => return news.ok(),
                },
                _ = self.closing.wait_for(|closing| *closing) => return None,
            }
        }
    }

    pub fn closing(&self) -> impl Future<Output = ()> + use<T> {
        let mut closing = self.closing.clone();
        async move { drop(closing.wait_for(|closing| *closing).await) }
    }
}
