//! What the driver logs on the test's own thread.

use std::cell::RefCell;

type Listener = Box<dyn FnMut(String)>;

thread_local! {
    static LISTENER: RefCell<Option<Listener>> = const { RefCell::new(None) };
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        _ = LISTENER.try_with(|listener| {
            if let Some(listener) = &mut *listener.borrow_mut() {
                listener(record.args().to_string());
            }
        });
    }

    fn flush(&self) {}
}

/// Runs `action`, and gives `listener` each message.
pub fn listen(listener: impl FnMut(String) + 'static, action: impl FnOnce()) {
    // Only the first call of the process can succeed.
    _ = log::set_logger(&Logger);
    log::set_max_level(log::LevelFilter::Info);
    LISTENER.set(Some(Box::new(listener)));
    action();
    LISTENER.set(None);
}

/// Runs `action`, and returns its messages, one to a line.
pub fn during(action: impl FnOnce()) -> String {
    let (sender, messages) = std::sync::mpsc::channel();
    listen(move |line| sender.send(line + "\n").unwrap(), action);
    messages.try_iter().collect()
}
