//! The supervisor's end of the connection to each shim that has attached to one of its panes.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;

use super::shared_pane::SharedPane;
use super::{Shared, Supervisor};
use crate::attach::{Hello, Order, Welcome};
use crate::os::sockets::Stream;
use crate::pane::{Input, ShimId};
use crate::policy::BUILTIN;

/// An update has the end of a server's stderr, and otherwise only short texts.
const UPDATE_BYTES: u64 = 1 << 20;

/// With this many orders waiting for a shim that does not read, further ones are dropped.
const MOST_ORDERS: usize = 64;

/// A shim's pane. It holds neither that nor the supervisor open.
struct Attachment {
    id: ShimId,
    pane: Weak<SharedPane>,
    shared: Weak<Shared>,
}

impl Supervisor {
    /// Serves a shim until it ends. One that is turned away gets no answer, and supervises its server by itself.
    pub(super) async fn serve_shim(self, hello: Hello, mut stream: Stream) -> io::Result<()> {
        let Ok(pane) = self.shared_pane(&hello.pane) else { return Ok(()) };
        let (id, (orders, queue)) = (self.0.shims.fetch_add(1, Relaxed), mpsc::channel(MOST_ORDERS));
        let attachment = Attachment { id, pane: Arc::downgrade(&pane), shared: Arc::downgrade(&self.0) };
        pane.add_shim(id, orders);
        let Some(welcome) = pane.change_and_wake(&self, |pane, now| pane.attach(now, id, &hello)) else {
            return Ok(());
        };
        let (cache_dir, journal_dir) = (self.0.options.cache_dir.clone(), self.0.options.journal_dir.clone());
        write_line(&mut stream, &Welcome { cache_dir, journal_dir, ..welcome }).await?;
        let _ = self.ready().await;
        drop((self, pane, hello));

        let (reader, writer) = stream.split();
        tokio::select! {
            result = attachment.hear(BufReader::new(reader)) => result,
            // A shim that takes no more orders may still have last words.
            () = async { drop(attachment.give_orders(queue, writer).await); std::future::pending().await } => Ok(()),
        }
    }
}

impl Attachment {
    fn feed(&self, input: Input<'_>) {
        if let Some((pane, shared)) = self.pane.upgrade().zip(self.shared.upgrade()) {
            pane.send(&Supervisor(shared), input);
        }
    }

    async fn hear(&self, mut reader: impl AsyncBufReadExt + Unpin) -> io::Result<()> {
        loop {
            let mut line = Vec::new();
            (&mut reader).take(UPDATE_BYTES).read_until(b'\n', &mut line).await?;
            self.feed(Input::Shim(self.id, Box::new(serde_json::from_slice(&line)?)));
        }
    }

    /// The policy comes first, and again whenever the pane has news of another.
    async fn give_orders(
        &self,
        mut queue: mpsc::Receiver<Order>,
        mut writer: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut next = Some(Order::Policy(0));
        while let Some(order) = next {
            if let Order::Policy(_) = order {
                let policy = self.shared.upgrade().and_then(|shared| shared.slot.current());
                let bytes = policy.as_ref().map(|policy| policy.bytes()).filter(|bytes| *bytes != BUILTIN);
                write_line(&mut writer, &Order::Policy(bytes.map_or(0, <[u8]>::len))).await?;
                writer.write_all(bytes.unwrap_or_default()).await?;
            } else {
                write_line(&mut writer, &order).await?;
            }
            next = queue.recv().await;
        }
        Ok(())
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.pane.upgrade().inspect(|pane| pane.remove_shim(self.id));
        self.feed(Input::ShimEnded(self.id));
    }
}

pub(super) async fn write_line(
    writer: &mut (impl AsyncWrite + Unpin),
    message: &impl serde::Serialize,
) -> io::Result<()> {
    writer.write_all((serde_json::to_string(message)? + "\n").as_bytes()).await
}
