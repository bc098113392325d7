//! `crypto_pollux`: a card's AES-XTS engine as a cryptodev. It is a virtual device that names its card,
//! so the same card can be a port too.

mod queue_pair;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use dpdk_sys::*;
use pollux_ethdev::crypto::{Key, XtsDirection, XtsKey};
use pollux_ethdev::driver::Arguments;
use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::{Error, ErrorKind, Port, Result};
use pollux_pmd::adapter::{self, Dek, Mlx5, Xts};
use queue_pair::{Counters, QueuePair, Session};

use crate::boundary::{array, check, lock, status};
use crate::memory::Registry;

const MOST_QUEUE_PAIRS: u32 = 256;
const MOST_DESCRIPTORS: u32 = 1 << 14;
const FEATURES: u64 = RTE_CRYPTODEV_FF_SYMMETRIC_CRYPTO
    | RTE_CRYPTODEV_FF_HW_ACCELERATED
    | RTE_CRYPTODEV_FF_IN_PLACE_SGL
    | RTE_CRYPTODEV_FF_OOP_SGL_IN_SGL_OUT
    | RTE_CRYPTODEV_FF_OOP_SGL_IN_LB_OUT
    | RTE_CRYPTODEV_FF_OOP_LB_IN_SGL_OUT
    | RTE_CRYPTODEV_FF_OOP_LB_IN_LB_OUT;

static DRIVER_ID: AtomicU8 = AtomicU8::new(0);
/// By the address of DPDK's device.
static ENGINES: Mutex<BTreeMap<usize, Engine>> = Mutex::new(BTreeMap::new());

struct Engine {
    /// By the address of their sessions.
    keys: BTreeMap<usize, XtsKey>,
    /// Of the queue pairs that there have been, and their sum at the last reset.
    counters: Vec<Arc<Counters>>,
    at_reset: [u64; 4],
    registry: Arc<Registry>,
    port: Port<Mlx5>,
}

impl Engine {
    fn totals(&self) -> [u64; 4] {
        std::array::from_fn(|at| self.counters.iter().map(|it| it.read()[at]).sum())
    }
}

/// Gives the driver its id.
///
/// # Safety
///
/// The driver lasts for good.
pub unsafe fn register(driver: *const rte_driver) {
    // SAFETY: the other is leaked, since DPDK keeps it on its list.
    DRIVER_ID.store(
        unsafe { rte_cryptodev_allocate_driver(Box::leak(Box::default()), driver) },
        Relaxed,
    );
}

/// Makes a card's engine a cryptodev.
///
/// # Safety
///
/// `device` lives until `detach` is called on it.
pub unsafe fn attach(
    device: *mut rte_device,
    card: &PciDevice,
    arguments: &Arguments,
) -> Result<()> {
    // SAFETY: a cryptodev that DPDK has just made is ours to fill in.
    unsafe {
        if rte_eal_process_type() != RTE_PROC_PRIMARY {
            return Err(Error::unsupported(
                "only the primary process has the cryptodev",
            ));
        }
        let port = adapter::probe(card, arguments, None, &[])?.swap_remove(0);
        port.check_xts()?;
        let mut settings = rte_cryptodev_pmd_init_params {
            private_data_size: 1,
            socket_id: port.info().numa_node.unwrap_or(rte_socket_id()) as c_int,
            max_nb_queue_pairs: MOST_QUEUE_PAIRS,
            ..Default::default()
        };
        let dev = rte_cryptodev_pmd_create((*device).name, device, &mut settings).as_mut();
        let dev = dev
            .ok_or_else(|| Error::new(ErrorKind::Exhausted, "DPDK has no room for a cryptodev"))?;
        (dev.driver_id, dev.feature_flags) = (DRIVER_ID.load(Relaxed), FEATURES);
        dev.enqueue_burst = Some(queue_pair::enqueue);
        dev.dequeue_burst = Some(queue_pair::dequeue);
        dev.dev_ops = std::ptr::from_ref(&*OPERATIONS).cast_mut();
        let registry = Registry::of_card(port.driver().device().context.clone());
        let engine = Engine {
            keys: BTreeMap::new(),
            counters: Vec::new(),
            at_reset: [0; 4],
            registry,
            port,
        };
        lock(&ENGINES).insert((&raw mut *dev).addr(), engine);
        rte_cryptodev_pmd_probing_finish(dev);
        Ok(())
    }
}

/// # Safety
///
/// `device` is on a bus.
pub unsafe fn detach(device: *mut rte_device) -> Result<()> {
    // SAFETY: a cryptodev of ours has its device's name.
    unsafe {
        let dev = rte_cryptodev_pmd_get_named_dev((*device).name);
        if !dev.is_null() {
            rte_cryptodev_stop((*(*dev).data).dev_id);
            check("cannot close the cryptodev", rte_cryptodev_pmd_destroy(dev))?;
            lock(&ENGINES).remove(&dev.addr());
        }
    }
    Ok(())
}

static OPERATIONS: LazyLock<rte_cryptodev_ops> = LazyLock::new(|| rte_cryptodev_ops {
    dev_configure: Some(configure),
    dev_start: Some(start),
    dev_stop: Some(stop),
    dev_close: Some(close),
    dev_infos_get: Some(describe),
    stats_get: Some(read_stats),
    stats_reset: Some(reset_stats),
    queue_pair_setup: Some(set_up),
    queue_pair_release: Some(release),
    sym_session_get_size: Some(session_size),
    sym_session_configure: Some(add_session),
    sym_session_clear: Some(remove_session),
    ..Default::default()
});

fn with(dev: *mut rte_cryptodev, call: impl FnOnce(&mut Engine) -> Result<()>) -> c_int {
    let gone = || Error::new(ErrorKind::NotFound, "the cryptodev has been removed");
    status(|| call(lock(&ENGINES).get_mut(&dev.addr()).ok_or_else(gone)?))
}

extern "C" fn configure(dev: *mut rte_cryptodev, _: *mut rte_cryptodev_config) -> c_int {
    start(dev)
}

/// A queue pair is ready from its making.
extern "C" fn start(dev: *mut rte_cryptodev) -> c_int {
    with(dev, |it| it.port.check_xts())
}

extern "C" fn stop(_: *mut rte_cryptodev) {}

unsafe extern "C" fn close(dev: *mut rte_cryptodev) -> c_int {
    // SAFETY: DPDK passes one of our devices, whose table has so many queue pairs.
    unsafe {
        (0..(*(*dev).data).nb_queue_pairs)
            .map(|index| release(dev, index))
            .min()
            .unwrap_or(0)
    }
}

unsafe extern "C" fn describe(_: *mut rte_cryptodev, out: *mut rte_cryptodev_info) {
    /// An entry of zeros ends the list.
    static CIPHERS: LazyLock<[rte_cryptodev_capabilities; 2]> = LazyLock::new(|| {
        let mut xts = rte_cryptodev_capabilities {
            op: RTE_CRYPTO_OP_TYPE_SYMMETRIC,
            ..Default::default()
        };
        // SAFETY: every member is plain numbers, which start as zeros.
        let cipher = unsafe {
            xts.__bindgen_anon_1.sym.xform_type = RTE_CRYPTO_SYM_XFORM_CIPHER;
            &mut xts.__bindgen_anon_1.sym.__bindgen_anon_1.cipher
        };
        (cipher.algo, cipher.block_size) = (RTE_CRYPTO_CIPHER_AES_XTS, 16);
        cipher.key_size = rte_crypto_param_range {
            min: 32,
            max: 64,
            increment: 32,
        };
        cipher.iv_size = rte_crypto_param_range {
            min: 16,
            max: 16,
            increment: 0,
        };
        cipher.dataunit_set = RTE_CRYPTO_CIPHER_DATA_UNIT_LEN_512_BYTES
            | RTE_CRYPTO_CIPHER_DATA_UNIT_LEN_4096_BYTES
            | RTE_CRYPTO_CIPHER_DATA_UNIT_LEN_1_MEGABYTES;
        [xts, Default::default()]
    });
    // SAFETY: DPDK passes a structure that it has cleared, or none.
    if let Some(out) = unsafe { out.as_mut() } {
        (out.driver_id, out.feature_flags) = (DRIVER_ID.load(Relaxed), FEATURES);
        (out.capabilities, out.max_nb_queue_pairs) = (CIPHERS.as_ptr(), MOST_QUEUE_PAIRS);
    }
}

unsafe extern "C" fn read_stats(dev: *mut rte_cryptodev, out: *mut rte_cryptodev_stats) {
    with(dev, |engine| {
        // SAFETY: DPDK refuses a null pointer.
        let (out, totals) = (unsafe { &mut *out }, engine.totals());
        [
            out.enqueued_count,
            out.dequeued_count,
            out.enqueue_err_count,
            out.dequeue_err_count,
        ] = std::array::from_fn(|at| totals[at] - engine.at_reset[at]);
        Ok(())
    });
}

extern "C" fn reset_stats(dev: *mut rte_cryptodev) {
    with(dev, |engine| {
        engine.at_reset = engine.totals();
        Ok(())
    });
}

unsafe extern "C" fn set_up(
    dev: *mut rte_cryptodev,
    index: u16,
    conf: *const rte_cryptodev_qp_conf,
    _socket: c_int,
) -> c_int {
    // SAFETY: DPDK has checked the index and the settings, and the device is stopped.
    with(dev, |engine| unsafe {
        let descriptors = (*conf).nb_descriptors;
        if !(1..=MOST_DESCRIPTORS).contains(&descriptors) {
            return Err(Error::invalid(format!(
                "a queue pair has from 1 to {MOST_DESCRIPTORS} descriptors"
            )));
        }
        let queue = QueuePair::new(
            Xts::new(engine.port.driver().device(), descriptors)?,
            engine.registry.clone(),
        );
        engine.counters.push(queue.counters.clone());
        replace(dev, index, Box::into_raw(Box::new(queue)));
        Ok(())
    })
}

unsafe extern "C" fn release(dev: *mut rte_cryptodev, index: u16) -> c_int {
    status(|| {
        // SAFETY: DPDK has checked the index, and the device is stopped.
        unsafe { replace(dev, index, null_mut()) };
        Ok(())
    })
}

/// # Safety
///
/// The device's table has this index, whose queue pair nobody is using.
unsafe fn replace(dev: *mut rte_cryptodev, index: u16, queue: *mut QueuePair) {
    // SAFETY: an entry is null, or a box that `set_up` put there.
    unsafe {
        let former = (*(*dev).data)
            .queue_pairs
            .add(index.into())
            .replace(queue.cast());
        drop((!former.is_null()).then(|| Box::from_raw(former.cast::<QueuePair>())));
    }
}

extern "C" fn session_size(_: *mut rte_cryptodev) -> c_uint {
    size_of::<Session>() as c_uint
}

unsafe extern "C" fn add_session(
    dev: *mut rte_cryptodev,
    xform: *mut rte_crypto_sym_xform,
    out: *mut rte_cryptodev_sym_session,
) -> c_int {
    // SAFETY: DPDK refuses a null transform, whose type says which member it has. The application owes
    // a key as long as that says, and the session has the room that we asked for.
    with(dev, |engine| unsafe {
        let is_alone = (*xform).type_ == RTE_CRYPTO_SYM_XFORM_CIPHER && (*xform).next.is_null();
        let cipher = is_alone.then(|| &(*xform).__bindgen_anon_1.cipher);
        let cipher = cipher.filter(|it| (it.algo, it.iv.length) == (RTE_CRYPTO_CIPHER_AES_XTS, 16));
        let cipher = cipher.ok_or_else(|| {
            Error::unsupported("the engine has AES-XTS alone, with a tweak of 16 bytes")
        })?;
        if ![0, 512, 4096, 1 << 20].contains(&cipher.dataunit_len) {
            return Err(Error::unsupported(format!(
                "a session's dataunit_len is 0, 512, 4096 or 1048576, not {}",
                cipher.dataunit_len
            )));
        }
        let key = engine
            .port
            .xts_key(&Key::new(array(cipher.key.data, cipher.key.length.into())))?;
        Session::of(out).write(Session {
            dek: key
                .0
                .downcast_ref::<Dek>()
                .expect("the port is ours")
                .number,
            direction: match cipher.op {
                RTE_CRYPTO_CIPHER_OP_ENCRYPT => XtsDirection::Encrypt,
                _ => XtsDirection::Decrypt,
            },
            tweak_at: cipher.iv.offset,
            data_unit: cipher.dataunit_len,
        });
        engine.keys.insert(out.addr(), key);
        Ok(())
    })
}

extern "C" fn remove_session(dev: *mut rte_cryptodev, session: *mut rte_cryptodev_sym_session) {
    with(dev, |engine| {
        engine.keys.remove(&session.addr());
        Ok(())
    });
}
