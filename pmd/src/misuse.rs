//! Misuse of queues that must not compile. The first example is the correct form of them all.
//!
//! ```
//! use pollux_pmd::{Burst, RxQueue, TxQueue};
//! fn forward(mut rx: RxQueue, mut tx: TxQueue, mut burst: Burst) {
//!     std::thread::spawn(move || {
//!         rx.receive(&mut burst);
//!         burst.frames_mut().for_each(|frame| frame[0] = 1);
//!         tx.send(&mut burst);
//!         rx.interrupt_fd().is_some()
//!     });
//! }
//! ```
//!
//! Two threads cannot poll one queue:
//!
//! ```compile_fail,E0499
//! fn misuse(mut rx: pollux_pmd::RxQueue) {
//!     std::thread::scope(|scope| {
//!         scope.spawn(|| rx.pending());
//!         scope.spawn(|| rx.pending());
//!     });
//! }
//! ```
//!
//! ```compile_fail,E0599
//! fn misuse(tx: pollux_pmd::TxQueue) {
//!     tx.clone();
//! }
//! ```
//!
//! A frame cannot be changed once the card may be reading it:
//!
//! ```compile_fail,E0499
//! fn misuse(tx: &mut pollux_pmd::TxQueue, burst: &mut pollux_pmd::Burst) {
//!     let frame = burst.frames_mut().next().unwrap();
//!     tx.send(burst);
//!     frame[0] = 1;
//! }
//! ```
//!
//! Only the driver can tell a queue that its card has gone, which frees the buffers in flight:
//!
//! ```
//! use pollux_pmd::adapter::{Device, QueueSetup};
//! fn look(device: &Device, setup: &QueueSetup<()>) -> u16 {
//!     device.mtu() + setup.mtu
//! }
//! ```
//!
//! ```compile_fail,E0624
//! fn misuse(device: &pollux_pmd::adapter::Device) {
//!     device.signal(2, true);
//! }
//! ```
//!
//! ```compile_fail,E0616
//! fn misuse(setup: &pollux_pmd::adapter::QueueSetup<()>) {
//!     setup.signal.raise(2);
//! }
//! ```
//!
//! An interrupt's descriptor does not outlive its queue:
//!
//! ```compile_fail,E0505
//! fn misuse(rx: pollux_pmd::RxQueue) -> bool {
//!     let descriptor = rx.interrupt_fd();
//!     drop(rx);
//!     descriptor.is_some()
//! }
//! ```
