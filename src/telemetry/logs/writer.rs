//! Writes to stderr from a thread of its own, so that a reader that has stopped holds nothing up.

use std::collections::VecDeque;
use std::io::{Write, stderr};
use std::sync::{LazyLock, Once};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;

/// Of the lines that wait. Past it, new ones are dropped.
const MAX_BYTES: usize = 4 << 20;
/// After a write, so that a busy process wakes this thread once for many lines.
const PAUSE: Duration = Duration::from_millis(5);
/// Other processes may write to the same pipe, and only so much is sure to arrive in one piece.
const WRITE_BYTES: usize = nix::libc::PIPE_BUF;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(in crate::telemetry) static DROPPED: LazyLock<prometheus::Result<IntCounter>> = LazyLock::new(|| {
    IntCounter::new("sluice_log_lines_dropped_total", "Log lines lost because stderr was not being read.")
});

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: VecDeque::new(), bytes: 0, unreported: 0 });
static QUEUED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<String>,
    /// With those that are being written.
    bytes: usize,
    /// Dropped lines that the log has not told of yet.
    unreported: u64,
}

/// `line` has its line end. It goes to stderr as it is, past the log's filter and format.
pub fn write_line(line: String) {
    static THREAD: Once = Once::new();
    THREAD.call_once(|| drop(std::thread::Builder::new().name("log".into()).spawn(write_queued)));
    let mut queue = QUEUE.lock();
    if queue.bytes + line.len() > MAX_BYTES {
        queue.unreported += 1;
        return count_dropped(1);
    }
    queue.bytes += line.len();
    queue.lines.push_back(line);
    drop(queue);
    QUEUED.notify_one();
}

/// Waits a moment for all lines to be written.
pub(super) fn flush() {
    EMPTIED.wait_while_for(&mut QUEUE.lock(), |queue| queue.bytes > 0, FLUSH_TIMEOUT);
}

/// How many lines were dropped since the last call, once there is room to say so.
pub(super) fn take_unreported() -> u64 {
    let mut queue = QUEUE.lock();
    if queue.bytes < MAX_BYTES / 2 { std::mem::take(&mut queue.unreported) } else { 0 }
}

fn write_queued() -> ! {
    loop {
        let mut queue = QUEUE.lock();
        QUEUED.wait_while(&mut queue, |queue| queue.lines.is_empty());
        let lines = std::mem::take(&mut queue.lines);
        drop(queue);
        let mut unwritten = lines.iter().peekable();
        while let Some(first) = unwritten.next() {
            let (mut text, mut count) = (first.clone(), 1);
            while let Some(line) = unwritten.next_if(|line| text.len() + line.len() <= WRITE_BYTES) {
                (text, count) = (text + line, count + 1);
            }
            stderr().write_all(text.as_bytes()).unwrap_or_else(|_| count_dropped(count));
        }
        QUEUE.lock().bytes -= lines.iter().map(String::len).sum::<usize>();
        EMPTIED.notify_all();
        std::thread::sleep(PAUSE);
    }
}

fn count_dropped(lines: u64) {
    DROPPED.iter().for_each(|dropped| dropped.inc_by(lines));
}
