//! Finds the driver for a device, and opens its ports.

use crate::driver::{Driver, Selection};
use crate::pci::{self, PciAddress, PciDevice};
use crate::{Error, ErrorKind, Port, Result};

/// A set of drivers, which a driver's crate hands out. The first that knows a device's id takes it.
pub struct Registry {
    drivers: Vec<Box<dyn Driver>>,
}

impl Registry {
    /// A registry with no drivers.
    #[doc(hidden)]
    pub fn new() -> Self {
        Self {
            drivers: Vec::new(),
        }
    }

    /// Adds a driver.
    #[doc(hidden)]
    #[must_use]
    pub fn register(mut self, driver: impl Driver + 'static) -> Self {
        self.drivers.push(Box::new(driver));
        self
    }

    /// The devices that some driver knows, each with its product name. None is opened.
    pub fn devices(&self) -> Vec<(PciDevice, &'static str)> {
        self.try_devices().unwrap_or_default()
    }

    /// Like [`devices`](Self::devices), but fails if the bus cannot be read.
    ///
    /// # Errors
    /// As [`pci::try_scan`].
    pub fn try_devices(&self) -> Result<Vec<(PciDevice, &'static str)>> {
        let known = |device| self.driver(&device).map(|(_, model)| (device, model));
        Ok(pci::try_scan()?.into_iter().filter_map(known).collect())
    }

    /// Opens `NAME[,key=value...]`, where the name is a PCI address, a sub-function, an interface or a
    /// verbs device. Of a device with several ports, this opens the named interface's, or the first.
    ///
    /// # Errors
    /// `NotFound` if there is no such card, or the kernel's side of it is incomplete. `Unsupported`
    /// for a card of another kind, or in InfiniBand mode. `InvalidInput` for a wrong argument.
    /// `PermissionDenied` if its device node cannot be opened.
    pub fn open(&self, device: &str) -> Result<Port> {
        let port = self.probe(device, Selection::First)?.pop();
        port.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{device} has no port")))
    }

    /// Like [`open`](Self::open), but opens every physical port of the device, unless an interface is
    /// named, and the representors that `representor=` lists.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub fn open_all(&self, device: &str) -> Result<Vec<Port>> {
        self.probe(device, Selection::All)
    }

    /// Finds a device by its PCI address, its name as a sub-function, one of its interfaces or its verbs name.
    ///
    /// # Errors
    /// `NotFound` if no network card has that name. Otherwise as [`pci::try_scan`].
    pub fn find(&self, name: &str) -> Result<PciDevice> {
        let on_bus = match name.parse::<PciAddress>() {
            Ok(address) => address.to_string(),
            Err(_) => name.trim_start_matches("auxiliary:").to_owned(),
        };
        let named = |device: &PciDevice| {
            let mut names = device.interfaces.iter().chain(&device.verbs_devices);
            device.name() == on_bus || names.any(|other| other == name)
        };
        pci::try_scan()?.into_iter().find(named).ok_or_else(|| {
            let known: Vec<_> = self
                .devices()
                .iter()
                .map(|(device, _)| device.name())
                .collect();
            let choice = match known.as_slice() {
                [] => "this machine has no supported card".to_owned(),
                known => format!("choose from {}", known.join(", ")),
            };
            let message = format!(
                "no network card has the PCI address, interface or verbs name '{name}'; {choice}"
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }

    fn probe(&self, text: &str, otherwise: Selection) -> Result<Vec<Port>> {
        let (name, arguments) = text.split_once(',').unwrap_or((text, ""));
        let (name, arguments) = (name.trim(), arguments.parse()?);
        let device = self.find(name)?;
        let (driver, _) = self.driver(&device).ok_or_else(|| {
            let names: Vec<_> = self.drivers.iter().map(|driver| driver.name()).collect();
            Error::unsupported(format!(
                "{name} has the PCI id {:04x}:{:04x}, which no driver here knows (drivers: {})",
                device.vendor_id,
                device.device_id,
                names.join(", ")
            ))
        })?;
        let selection = if device.interfaces.iter().any(|interface| interface == name) {
            Selection::Interface(name)
        } else {
            otherwise
        };
        let ports = driver.probe(&device, selection, &arguments)?;
        Ok(ports.into_iter().map(Port::new).collect())
    }

    fn driver(&self, device: &PciDevice) -> Option<(&dyn Driver, &'static str)> {
        self.drivers
            .iter()
            .find_map(|driver| Some((&**driver, driver.model(device.vendor_id, device.device_id)?)))
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.drivers.iter().map(|driver| driver.name()))
            .finish()
    }
}
