//! The lists in which DPDK reads what a port's engines can do.

use std::ffi::c_void;
use std::sync::OnceLock;

use dpdk_sys::*;

use super::{ipsec, macsec};
use crate::boundary::contain;

fn range(min: u16, max: u16) -> rte_crypto_param_range {
    rte_crypto_param_range {
        min,
        max,
        increment: max - min,
    }
}

fn gcm() -> rte_cryptodev_capabilities {
    let mut gcm = rte_cryptodev_capabilities {
        op: RTE_CRYPTO_OP_TYPE_SYMMETRIC,
        ..Default::default()
    };
    // SAFETY: every member is plain numbers, which start as zeros.
    let aead = unsafe {
        gcm.__bindgen_anon_1.sym.xform_type = RTE_CRYPTO_SYM_XFORM_AEAD;
        &mut gcm.__bindgen_anon_1.sym.__bindgen_anon_1.aead
    };
    (aead.algo, aead.block_size) = (RTE_CRYPTO_AEAD_AES_GCM, 16);
    (aead.key_size, aead.digest_size) = (range(16, 32), range(ipsec::ICV_LEN, ipsec::ICV_LEN));
    (aead.aad_size, aead.iv_size) = (range(8, 12), range(12, 12));
    gcm
}

fn of_ipsec(
    ciphers: *const rte_cryptodev_capabilities,
    mode: u32,
    egress: bool,
) -> rte_security_capability {
    let mut entry = rte_security_capability {
        action: RTE_SECURITY_ACTION_TYPE_INLINE_CRYPTO,
        protocol: RTE_SECURITY_PROTOCOL_IPSEC,
        crypto_capabilities: ciphers,
        ol_flags: u32::from(egress) * RTE_SECURITY_TX_OLOAD_NEED_MDATA,
        ..Default::default()
    };
    // SAFETY: every member is plain numbers, which start as zeros.
    let it = unsafe { &mut entry.__bindgen_anon_1.ipsec };
    (it.proto, it.mode) = (RTE_SECURITY_IPSEC_SA_PROTO_ESP, mode);
    it.direction = if egress {
        RTE_SECURITY_IPSEC_SA_DIR_EGRESS
    } else {
        RTE_SECURITY_IPSEC_SA_DIR_INGRESS
    };
    it.options.set_esn(egress.into());
    entry
}

fn of_macsec(ciphers: *const rte_cryptodev_capabilities, cipher: u32) -> rte_security_capability {
    let mut entry = rte_security_capability {
        action: RTE_SECURITY_ACTION_TYPE_INLINE_PROTOCOL,
        protocol: RTE_SECURITY_PROTOCOL_MACSEC,
        crypto_capabilities: ciphers,
        ..Default::default()
    };
    // SAFETY: every member is plain numbers, which start as zeros.
    let it = unsafe { &mut entry.__bindgen_anon_1.macsec };
    (it.alg, it.mtu, it.replay_win_sz) = (cipher, u16::MAX, macsec::WIDEST_WINDOW);
    (it.max_nb_sc, it.max_nb_sa, it.max_nb_sess) = (u16::MAX, u16::MAX, u16::MAX);
    it.set_fixed_sectag_insert(1);
    it.set_icv_include_da_sa(1);
    it.set_validate_frames(1);
    it.set_anti_replay(1);
    entry
}

/// The address of a list that lasts for good. An entry of zeros ends each.
fn list(has_ipsec: bool, has_macsec: bool) -> usize {
    let ciphers = vec![gcm(), Default::default()].leak().as_ptr();
    let modes = [
        RTE_SECURITY_IPSEC_SA_MODE_TUNNEL,
        RTE_SECURITY_IPSEC_SA_MODE_TRANSPORT,
    ];
    let ipsec = modes
        .into_iter()
        .flat_map(|mode| [true, false].map(|egress| of_ipsec(ciphers, mode, egress)));
    let macsec = [
        RTE_SECURITY_MACSEC_ALG_GCM_128,
        RTE_SECURITY_MACSEC_ALG_GCM_256,
    ]
    .map(|it| of_macsec(ciphers, it));
    let all = (ipsec.filter(|_| has_ipsec)).chain(macsec.into_iter().filter(|_| has_macsec));
    Vec::from_iter(all.chain([Default::default()]))
        .leak()
        .as_ptr()
        .expose_provenance()
}

pub extern "C" fn of_port(device: *mut c_void) -> *const rte_security_capability {
    static LISTS: [[OnceLock<usize>; 2]; 2] = [const { [const { OnceLock::new() }; 2] }; 2];
    let offered =
        contain(|| crate::port::with(device.cast(), |it| Ok(it.port.capabilities().tx_offloads)));
    let [ipsec, macsec] = [ipsec::OFFLOAD, macsec::OFFLOAD]
        .map(|it| offered.as_ref().is_ok_and(|all| all.contains(it)));
    std::ptr::with_exposed_provenance(
        *LISTS[usize::from(ipsec)][usize::from(macsec)].get_or_init(|| list(ipsec, macsec)),
    )
}
