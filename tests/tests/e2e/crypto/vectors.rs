//! The published test vectors, each through the driver and the simulated engine.

use pollux_pmd::Pool;
use pollux_pmd::crypto::XtsDirection::{Decrypt, Encrypt};
use pollux_pmd::crypto::{AssociationId, EspConfig, Key, MacsecConfig, Refusal};
use pollux_tests::rig::Card;

use super::{CX6, CX7, V4, frame, send, started, xts};

/// RFC 4106's form of GCM, from McGrew's "Test Cases for the use of Galois/Counter Mode (GCM) and Galois
/// Message Authentication Code (GMAC) in IPsec ESP": the key with its salt, the SPI with the sequence
/// number and the IV, the plaintext, and the ciphertext with its ICV.
const ESP: [[&str; 4]; 5] = [
    [
        "4c80cdefbb5d10da906ac73c3613a6342e443b68",
        "0000432187654321000000004956ed7e3b244cfe",
        "45000048699a000080114db7c0a80102c0a801010a9bf15638d301000001000000000000045f7369\
         70045f756470037369700963796265726369747902646b000021000101020201",
        "fecf537e729d5b07dc30df528dd22b768d1b98736696a6fd348509fa13ceac34cfa2436f14a3f3cf\
         65925bf1f4a13c5d15b21e1884f5ff6247aeabb786b93bce61bc17d768fd9732459018148f6cbe72\
         2fd04796562dfdb4",
    ],
    [
        "feffe9928665731c6d6a8f9467308308cafebabe",
        "0000a5f80000000afacedbaddecaf888",
        "4500003e698f000080114dccc0a80102c0a801010a980035002a2343b2d001000001000000000000\
         037369700963796265726369747902646b00000100010001",
        "deb22cd9b07c72c16e3a65beeb8df304a5a5897d33ae530f1ba76d5d114d2a5c3de81827c10e9a4f\
         51330d0eec416642cfbb85a5b47e48a4ec3b9ba95d918bd183b70d3aa8bc6ee4c309e9d85a41ad4a",
    ],
    [
        "abbccddef00112233445566778899aababbccddef00112233445566778899aab11223344",
        "4a2cbfe3000000020102030405060708",
        "4500003069a6400080062690c0a801029389155e0a9e008b2dc57ee0000000007002400020bf0000\
         020405b40101040201020201",
        "ff425c9b724599df7a3bcd510194e00d6a78107f1b0b1cbf06efae9d65a5d763748a637985771d34\
         7f0545659f14e99def842d8eb335f4eecfdbf831824b4c4915956c96",
    ],
    [
        "abbccddef00112233445566778899aababbccddef00112233445566778899aab73616c74",
        "17405e67156f3126dd0db99b616e640169766563",
        "45080028732c00004006e9f90a0106120a01038f06b88023dd6bafbecb71260250101f646d540001",
        "f2d69ecdbd5a0d5b8d5ef38bad4da58d1f278fde98ef67549d524a3018d9a57ff4d3a31ce673119e\
         451626c2415771e3b7eebca614c89b35",
    ],
    [
        "3de09874b388e6491988d0c3607eae1f57690e43",
        "3f7ef64210101010101010104e280000a2fca1a3",
        "45000030da3a00008001df3bc0a80005c0a800010800c6cd020007006162636465666768696a6b6c\
         6d6e6f707172737401020201",
        "fba2caa8c6c5f9f0f22ca54a061210ad3f6e5791cf1aca210d117cec9c35791765acbd8701ad7984\
         5bf9fe3fba487bc96321930684eecadb56912546e7a95c9740d7cb05",
    ],
];

/// IEEE 802.1AE, annex C: the key, the SCI, the frame and the protected frame.
const MACSEC: [[&str; 4]; 4] = [
    [
        "071b113b0ca743fecccf3d051f737382",
        "f0761e8dcd3d0001",
        "e20106d7cd0df0761e8dcd3d08000f101112131415161718191a1b1c1d1e1f202122232425262728\
         292a2b2c2d2e2f30313233340004",
        "e20106d7cd0df0761e8dcd3d88e54c2a76d457ed13b4c72b389dc5018e72a171dd85a5d3752274d3\
         a019fbcaed09a425cd9b2e1c9b72eee7c9de7d52b3f3d6a5284f4a6d3fe22a5d6c2b960494c3",
    ],
    [
        "691d3ee909d7f54167fd1ca0b5d769081f2bde1aee655fdbab80bd5295ae6be7",
        "f0761e8dcd3d0001",
        "e20106d7cd0df0761e8dcd3d08000f101112131415161718191a1b1c1d1e1f202122232425262728\
         292a2b2c2d2e2f30313233340004",
        "e20106d7cd0df0761e8dcd3d88e54c2a76d457edc1623f55730c93533097addad25664966125352b\
         43adacbd61c5ef3ac90b5bee929ce4630ea79f6ce51912af39c2d1fdc2051f8b7b3c9d397ef2",
    ],
    [
        "ad7a2bd03eac835a6f620fdcb506b345",
        "12153524c0895e81",
        "d609b1f056637a0d46df998d08000f101112131415161718191a1b1c1d1e1f202122232425262728\
         292a2b2c2d2e2f30313233340001",
        "d609b1f056637a0d46df998d88e5222ab2c2846512153524c0895e8108000f101112131415161718\
         191a1b1c1d1e1f202122232425262728292a2b2c2d2e2f30313233340001f09478a9b09007d06f46\
         e9b6a1da25dd",
    ],
    [
        "e3c08a8f06c6e3ad95a70557b23f75483ce33021a9c72b7025666204c69c0b72",
        "12153524c0895e81",
        "d609b1f056637a0d46df998d08000f101112131415161718191a1b1c1d1e1f202122232425262728\
         292a2b2c2d2e2f303132333435363738393a0002",
        "d609b1f056637a0d46df998d88e52e00b2c2846512153524c0895e81e2006eb42f5277022d9b1992\
         5bc419d7a592666c925fe2ef718eb4e308efeaa7c5273b394118860a5be2a97f56ab78365ca597cd\
         bb3edb8d1a1151ea0af7b436",
    ],
];

/// IEEE 1619, vectors 4 and 10: the keys, the data unit's number, and the ciphertext of [`xts_plaintext`].
pub const XTS: [(&str, u128, &str); 2] = [
    (
        "2718281828459045235360287471352631415926535897932384626433832795",
        0,
        "27a7479befa1d476489f308cd4cfa6e2a96e4bbe3208ff25287dd3819616e89cc78cf7f5e543445f\
         8333d8fa7f56000005279fa5d8b5e4ad40e736ddb4d35412328063fd2aab53e5ea1e0a9f332500a5\
         df9487d07a5c92cc512c8866c7e860ce93fdf166a24912b422976146ae20ce846bb7dc9ba94a767a\
         aef20c0d61ad02655ea92dc4c4e41a8952c651d33174be51a10c421110e6d81588ede82103a252d8\
         a750e8768defffed9122810aaeb99f9172af82b604dc4b8e51bcb08235a6f4341332e4ca60482a4b\
         a1a03b3e65008fc5da76b70bf1690db4eae29c5f1badd03c5ccf2a55d705ddcd86d449511ceb7ec3\
         0bf12b1fa35b913f9f747a8afd1b130e94bff94effd01a91735ca1726acd0b197c4e5b03393697e1\
         26826fb6bbde8ecc1e08298516e2c9ed03ff3c1b7860f6de76d4cecd94c8119855ef5297ca67e9f3\
         e7ff72b1e99785ca0a7e7720c5b36dc6d72cac9574c8cbbc2f801e23e56fd344b07f22154beba0f0\
         8ce8891e643ed995c94d9a69c9f1b5f499027a78572aeebd74d20cc39881c213ee770b1010e4bea7\
         18846977ae119f7a023ab58cca0ad752afe656bb3c17256a9f6e9bf19fdd5a38fc82bbe872c5539e\
         db609ef4f79c203ebb140f2e583cb2ad15b4aa5b655016a8449277dbd477ef2c8d6c017db738b18d\
         eb4a427d1923ce3ff262735779a418f20a282df920147beabe421ee5319d0568",
    ),
    (
        "27182818284590452353602874713526624977572470936999595749669676273141592653589793\
         238462643383279502884197169399375105820974944592",
        0xff,
        "1c3b3a102f770386e4836c99e370cf9bea00803f5e482357a4ae12d414a3e63b5d31e276f8fe4a8d\
         66b317f9ac683f44680a86ac35adfc3345befecb4bb188fd5776926c49a3095eb108fd1098baec70\
         aaa66999a72a82f27d848b21d4a741b0c5cd4d5fff9dac89aeba122961d03a757123e9870f8acf10\
         00020887891429ca2a3e7a7d7df7b10355165c8b9a6d0a7de8b062c4500dc4cd120c0f7418dae3d0\
         b5781c34803fa75421c790dfe1de1834f280d7667b327f6c8cd7557e12ac3a0f93ec05c52e0493ef\
         31a12d3d9260f79a289d6a379bc70c50841473d1a8cc81ec583e9645e07b8d9670655ba5bbcfecc6\
         dc3966380ad8fecb17b6ba02469a020a84e18e8f84252070c13e9f1f289be54fbc481457778f6160\
         15e1327a02b140f1505eb309326d68378f8374595c849d84f4c333ec4423885143cb47bd71c5edae\
         9be69a2ffeceb1bec9de244fbe15992b11b77c040f12bd8f6a975a44a0f90c29a9abc3d4d8939272\
         84c58754cce294529f8614dcd2aba991925fedc4ae74ffac6e333b93eb4aff0479da9a410e4450e0\
         dd7ae4c6e2910900575da401fc07059f645e8b7e9bfdef33943054ff84011493c27b3429eaedb4ed\
         5376441a77ed43851ad77f16f541dfd269d50d6a5f14fb0aab1cbb4c1550be97f7ab4066193c4caa\
         773dad38014bd2092fa755c824bb5e54c4f36ffda9fcea70b9c6e693e148c151",
    ),
];

pub fn xts_plaintext() -> Vec<u8> {
    (0..=255).cycle().take(512).collect()
}

#[test]
fn rfc_4106() {
    let mut rig = started(CX6);
    for vector in ESP {
        let [material, aad, clear, sealed] = vector.map(|it| hex::decode(it).unwrap());
        let ((key, salt), (numbers, iv)) = (
            material.split_last_chunk().unwrap(),
            aad.split_last_chunk::<8>().unwrap(),
        );
        let (spi, sequence) = numbers.split_first_chunk().unwrap();
        let number = sequence.iter().fold(0, |all, &it| all << 8 | u64::from(it));
        let config = EspConfig::tunnel(u32::from_be_bytes(*spi), V4[0], V4[1]).salt(*salt);
        let config = config.extended(sequence.len() == 8).first_sequence(number);
        let header = [&spi[..], &sequence[sequence.len() - 4..], iv].concat();

        // `protect` makes the outer headers, and chooses an IV that the vector has otherwise.
        let mut sender = rig.port.esp_sender(&config, &Key::new(key)).unwrap();
        let mut packet = rig
            .pool
            .packet(&frame(rig.mac(), V4, false, &vec![0; clear.len() - 30]))
            .unwrap();
        sender.protect(&mut packet).unwrap();
        packet.data_mut()[34..][..16 + clear.len()]
            .copy_from_slice(&[&header[..], &clear].concat());
        let published = [&packet.data()[..34], &header, &sealed].concat();
        // The card takes the high half of a sent number from the IV.
        if !config.extended {
            assert_eq!(send(&mut rig, [packet]), std::slice::from_ref(&published));
        }

        let mut receiver = rig.port.esp_receiver(&config, &Key::new(key)).unwrap();
        let mut packet = rig.deliver(&published).1;
        assert_eq!(packet.data()[50..][..clear.len()], clear);
        assert_eq!(AssociationId::of(packet.rx_info()), Some(receiver.id()));
        // It is authentic, and its next header is not that of a tunnel.
        assert_eq!(receiver.open(&mut packet), Err(Refusal::Malformed));
    }
}

#[test]
fn ieee_802_1ae() {
    let mut rig = started(CX7);
    rig.port.set_promiscuous(true).unwrap();
    for vector in MACSEC {
        let [key, sci, clear, sealed] = vector.map(|it| hex::decode(it).unwrap());
        let config = MacsecConfig::new(u64::from_be_bytes(sci.try_into().unwrap()), sealed[14] & 3)
            .encrypt(sealed[14] & 0x08 != 0)
            .send_sci(sealed[14] & 0x20 != 0)
            .first_packet(u32::from_be_bytes(sealed[16..20].try_into().unwrap()));
        let sender = rig.port.macsec_sender(&config, &Key::new(&key)).unwrap();
        let mut packet = rig.pool.packet(&clear).unwrap();
        sender.protect(&mut packet).unwrap();
        assert_eq!(send(&mut rig, [packet]), std::slice::from_ref(&sealed));
        let _receiver = rig.port.macsec_receiver(&config, &Key::new(&key)).unwrap();
        assert_eq!(rig.deliver(&sealed).1.to_vec(), clear);
    }
}

#[test]
fn ieee_1619() {
    let pool = Pool::builder().buffers(64).build().unwrap();
    for card in [CX6, CX7].map(Card::new) {
        let port = card.open().unwrap();
        let mut queue = port.xts_queue(2).unwrap();
        for (key, tweak, sealed) in XTS {
            let key = port.xts_key(&Key::new(&hex::decode(key).unwrap())).unwrap();
            let (clear, sealed) = (xts_plaintext(), hex::decode(sealed).unwrap());
            queue
                .submit(pool.packet(&clear).unwrap(), &key, Encrypt, tweak)
                .unwrap();
            queue
                .submit(pool.packet(&sealed).unwrap(), &key, Decrypt, tweak)
                .unwrap();
            drop(key);
            assert_eq!(xts::finished(&card, &mut queue), [Ok(sealed), Ok(clear)]);
        }
    }
}
