//! Reads the settings of an IPsec session. The application writes ESP's header and trailer.

use dpdk_sys::*;
use pollux_ethdev::crypto::Key;
use pollux_ethdev::driver::{Epoch, Transform};
use pollux_ethdev::{Error, Result, TxOffloads};

use crate::boundary::array;

pub const OFFLOAD: TxOffloads = TxOffloads::IPSEC;
pub const ICV_LEN: u16 = 16;

/// Whether it sends, and its key.
///
/// # Safety
///
/// `cipher` is null, or a transform with a key as long as it says.
pub unsafe fn read(
    settings: &rte_security_ipsec_xform,
    cipher: *const rte_crypto_sym_xform,
) -> Result<(bool, Vec<(Transform, Key)>)> {
    // SAFETY: the transform's type says which member it has.
    let aead = unsafe {
        let cipher = cipher
            .as_ref()
            .filter(|it| it.type_ == RTE_CRYPTO_SYM_XFORM_AEAD && it.next.is_null());
        cipher.map(|it| &it.__bindgen_anon_1.aead)
    };
    let is_gcm = |it: &&rte_crypto_aead_xform| {
        (it.algo, it.digest_length) == (RTE_CRYPTO_AEAD_AES_GCM, ICV_LEN)
            && [16, 32].contains(&it.key.length)
    };
    let words =
        "the card has AES-GCM with keys of 128 or 256 bits and an ICV of 16 bytes; choose that";
    let aead = aead
        .filter(is_gcm)
        .ok_or_else(|| Error::unsupported(words))?;
    let (egress, options) = (
        settings.direction == RTE_SECURITY_IPSEC_SA_DIR_EGRESS,
        &settings.options,
    );
    if settings.proto != RTE_SECURITY_IPSEC_SA_PROTO_ESP || options.udp_encap() != 0 {
        return Err(Error::unsupported(
            "the card takes ESP straight after IP; do the rest in software",
        ));
    }
    if options.esn() != 0 && !egress {
        let words = "the driver does not see the application's window, and so receives no extended sequence numbers";
        return Err(Error::unsupported(words));
    }
    // A sent packet's IV has its whole number.
    let epoch = (options.esn() != 0).then_some(Epoch {
        high: 0,
        overlaps: false,
    });
    let transform = Transform::Esp {
        spi: settings.spi,
        salt: settings.salt.to_ne_bytes(),
        epoch,
    };
    // SAFETY: the key is as long as it says.
    let key = Key::new(unsafe { array(aead.key.data, aead.key.length.into()) });
    Ok((egress, vec![(transform, key)]))
}
