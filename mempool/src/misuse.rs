//! Misuse that must not compile. The first example is the correct form of them all.
//!
//! ```
//! # let pool = pollux_mempool::Pool::builder().buffers(8).build().unwrap();
//! # let (mut packet, mut burst) = (pool.packet(&[0; 60]).unwrap(), pollux_mempool::Burst::new(4));
//! packet.data_mut()[0] = packet.data()[1];
//! burst.push(packet).unwrap();
//! assert_eq!(burst.frames().next().unwrap().len(), burst.lengths()[0] as usize);
//! burst.edit(0, |packet| packet.len());
//! std::thread::spawn(move || burst.clear()).join().unwrap();
//! ```
//!
//! A packet has one owner:
//!
//! ```compile_fail,E0382
//! fn misuse(packet: pollux_mempool::Packet, burst: &mut pollux_mempool::Burst) {
//!     _ = burst.push(packet);
//!     packet.len();
//! }
//! ```
//!
//! ```compile_fail,E0599
//! fn misuse(packet: pollux_mempool::Packet) {
//!     packet.clone();
//! }
//! ```
//!
//! Its bytes cannot be used once it has been freed or cut short:
//!
//! ```compile_fail,E0505
//! fn misuse(packet: pollux_mempool::Packet) -> u8 {
//!     let data = packet.data();
//!     drop(packet);
//!     data[0]
//! }
//! ```
//!
//! ```compile_fail,E0499
//! fn misuse(mut packet: pollux_mempool::Packet) {
//!     let last = packet.segments_mut().last().unwrap();
//!     packet.truncate(0);
//!     last[0] = 1;
//! }
//! ```
//!
//! Nor can a burst's frames outlast their place in it:
//!
//! ```compile_fail,E0502
//! fn misuse(burst: &mut pollux_mempool::Burst) -> u8 {
//!     let frame = burst.frames().next().unwrap();
//!     burst.clear();
//!     frame[0]
//! }
//! ```
//!
//! ```compile_fail,E0521
//! fn misuse(burst: &mut pollux_mempool::Burst) {
//!     let mut kept = Vec::new();
//!     burst.retain(|frame, _| {
//!         kept.push(frame);
//!         false
//!     });
//! }
//! ```
