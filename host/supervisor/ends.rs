//! One side's two pipes, with a queue for what is to be written.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Each pipe is dropped when it ends or fails.
pub(super) struct Ends<R, W> {
    reader: Option<R>,
    writer: Option<W>,
    queue: VecDeque<Vec<u8>>,
    /// How much of the queue's first item has been written.
    written: usize,
    /// The count of writes so far.
    sent: usize,
    closing: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Ends<R, W> {
    pub fn new(reader: R, writer: W) -> Self {
        Self {
            reader: Some(reader),
            writer: Some(writer),
            queue: VecDeque::new(),
            written: 0,
            sent: 0,
            closing: false,
        }
    }

    /// A write of nothing would look like a pipe that has failed.
    pub fn push(&mut self, bytes: Vec<u8>) {
        self.queue.extend((!bytes.is_empty()).then_some(bytes));
    }

    /// Whether all has been written.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// None once nothing can be written any more.
    pub fn count_of_writes(&self) -> Option<usize> {
        self.writer.as_ref().map(|_| self.sent)
    }

    #[cfg(unix)]
    pub fn writer(&self) -> Option<&W> {
        self.writer.as_ref()
    }

    pub fn is_reading(&self) -> bool {
        self.reader.is_some()
    }

    pub fn stop_reading(&mut self) {
        self.reader = None;
    }

    pub fn stop_writing(&mut self) {
        self.writer = None;
    }

    pub fn close_when_idle(&mut self) {
        self.closing = true;
    }

    /// Gives no bytes, once, at the end.
    pub fn poll_read<'b>(
        &mut self,
        cx: &mut Context<'_>,
        buffer: &'b mut [MaybeUninit<u8>],
    ) -> Poll<ReadBuf<'b>> {
        let Some(reader) = &mut self.reader else { return Poll::Pending };
        let mut buffer = ReadBuf::uninit(buffer);
        if ready!(Pin::new(reader).poll_read(cx, &mut buffer)).is_err() || buffer.filled().is_empty() {
            self.reader = None;
        }
        Poll::Ready(buffer)
    }

    /// Ready when nothing is left to write.
    pub fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if ready!(self.poll_queue(cx)).is_err() || self.closing {
            self.writer = None;
            self.queue.clear();
        }
        Poll::Ready(())
    }

    fn poll_queue(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut writer = Pin::new(self.writer.as_mut().ok_or(io::ErrorKind::BrokenPipe)?);
        while let Some(bytes) = self.queue.front() {
            match ready!(writer.as_mut().poll_write(cx, &bytes[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => (self.written, self.sent) = (self.written + count, self.sent.wrapping_add(1)),
            }
            if self.written == bytes.len() {
                self.written = 0;
                self.queue.pop_front();
            }
        }
        writer.poll_flush(cx)
    }
}
