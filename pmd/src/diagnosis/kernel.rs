//! The layers between a PCI function and an open verbs device. Each needs the one before, so only
//! the first that fails is reported.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use pollux_ethdev::pci::PciDevice;
use pollux_ethdev::sysfs;

use super::{Finding, Severity::Error, privilege, sharing};

const KERNEL_DRIVER: &str = "mlx5_core";

pub(super) fn first_obstacle(device: &PciDevice) -> Option<Finding> {
    wrong_driver(device)
        .or_else(|| no_verbs_device(device))
        .or_else(|| infiniband(device))
        .or_else(|| unusable_node(device))
        .or_else(|| no_interface(device))
}

fn wrong_driver(device: &PciDevice) -> Option<Finding> {
    if let Some(name) = &device.sub_function {
        let command =
            format!("echo {name} | sudo tee /sys/bus/auxiliary/drivers/mlx5_core.sf/bind");
        let finding = Finding::new(
            Error,
            "no-driver",
            "the sub-function is bound to no kernel driver",
        );
        return device
            .kernel_driver
            .is_none()
            .then(|| finding.run("bind it", command));
    }
    let address = device.address;
    let drivers = "/sys/bus/pci/drivers";
    let bind = format!(
        "sudo modprobe {KERNEL_DRIVER} && \
         echo {KERNEL_DRIVER} | sudo tee /sys/bus/pci/devices/{address}/driver_override && \
         echo {address} | sudo tee {drivers}_probe"
    );
    Some(match device.kernel_driver.as_deref() {
        Some(KERNEL_DRIVER) => return None,
        Some(other) => {
            let problem = format!(
                "the card is bound to {other}, but unlike other cards it must stay with \
                 {KERNEL_DRIVER}"
            );
            let unbind = format!("echo {address} | sudo tee {drivers}/{other}/unbind");
            Finding::new(Error, "wrong-driver", problem)
                .run("bind it back", format!("{unbind} && {bind}"))
        }
        None => Finding::new(Error, "no-driver", "the card is bound to no kernel driver")
            .run(format!("bind it to {KERNEL_DRIVER}"), bind)
            .run("see why the driver gave up", "sudo dmesg | grep mlx5"),
    })
}

fn missing_module(cause: &'static str, module: &str) -> Finding {
    let place = if privilege::in_container() {
        "load it on the host"
    } else {
        "load it"
    };
    let problem = format!("the kernel module {module} is not loaded");
    Finding::new(Error, cause, problem).run(place, format!("sudo modprobe {module}"))
}

fn no_verbs_device(device: &PciDevice) -> Option<Finding> {
    if !device.verbs_devices.is_empty() {
        return None;
    }
    if !sysfs::root().join("module/mlx5_ib").exists() {
        return Some(missing_module("no-mlx5-ib", "mlx5_ib"));
    }
    sharing::verbs_device_lost_to_bond(device).or_else(|| {
        let bus = if device.sub_function.is_some() {
            "auxiliary"
        } else {
            "pci"
        };
        let name = format!("{bus}/{}", device.name());
        let enable = format!(
            "sudo devlink dev param set {name} name enable_rdma value true cmode driverinit && \
             sudo devlink dev reload {name}"
        );
        let problem = "mlx5_ib is loaded, but the card has no verbs device here";
        let finding = Finding::new(Error, "no-verbs-device", problem)
            .run("turn its RDMA function on", enable)
            .run(
                "move the device here from another network namespace",
                "sudo rdma dev set DEVICE netns NAMESPACE",
            );
        Some(finding)
    })
}

fn infiniband(device: &PciDevice) -> Option<Finding> {
    let verbs = device.verbs_devices.first()?;
    if device.attribute(format!("infiniband/{verbs}/ports/1/link_layer"))? != "InfiniBand" {
        return None;
    }
    let finding = Finding::new(Error, "infiniband", "the port is in InfiniBand mode");
    Some(if device.virtual_function {
        finding.run(
            "set the physical port to Ethernet on the host, and reboot it",
            "sudo mlxconfig -d CARD set LINK_TYPE_P1=2",
        )
    } else {
        let (address, port) = (device.address, device.address.function + 1);
        finding.run(
            "set it to Ethernet (mstconfig takes the same arguments), and reboot",
            format!("sudo mlxconfig -d {address} set LINK_TYPE_P{port}=2"),
        )
    })
}

fn unusable_node(device: &PciDevice) -> Option<Finding> {
    let Some(name) = sysfs::names(device.path.join("infiniband_verbs")).pop() else {
        return Some(missing_module("no-uverbs", "ib_uverbs"));
    };
    let node = format!("/dev/infiniband/{name}");
    let error = File::options().read(true).write(true).open(&node).err()?;
    Some(match error.kind() {
        ErrorKind::NotFound => {
            let numbers = device.attribute(format!("infiniband_verbs/{name}/dev"));
            missing_node(&node, &numbers.unwrap_or_default())
        }
        _ => refused_node(&node, &error),
    })
}

fn missing_node(node: &str, numbers: &str) -> Finding {
    let problem = format!("the device node {node} is missing");
    let finding = Finding::new(Error, "no-node", problem);
    if privilege::in_container() {
        return pass_into_container(finding, node);
    }
    let numbers = numbers.replace(':', " ");
    finding.run(
        "create it",
        format!("sudo mkdir -p /dev/infiniband && sudo mknod -m 666 {node} c {numbers}"),
    )
}

fn pass_into_container(finding: Finding, node: &str) -> Finding {
    finding
        .run(
            "pass it into the container",
            format!("docker run --device {node} IMAGE"),
        )
        .advise("in Kubernetes, set \"isRdma\": true in the SR-IOV device plugin's selector")
}

fn refused_node(node: &str, error: &io::Error) -> Finding {
    let problem = |reason| format!("{node} cannot be opened: {reason}");
    match error.raw_os_error() {
        Some(libc::EMFILE) => privilege::open_files(),
        Some(libc::EACCES) if !mode_allows(node) => {
            Finding::new(Error, "node-mode", problem("its mode forbids it")).run(
                "open it to all, as rdma-core's udev rules do",
                format!("sudo chmod 666 {node}"),
            )
        }
        Some(libc::EACCES) => {
            let reason = "its mode allows it, so a security module such as SELinux forbids it";
            Finding::new(Error, "security-policy", problem(reason))
                .run(
                    "see the rule that SELinux lacks",
                    "sudo ausearch -m avc -ts recent | audit2allow",
                )
                .run("see what AppArmor denied", "sudo dmesg | grep DENIED")
        }
        // EPERM is a device cgroup's refusal.
        errno => {
            let finding = Finding::new(Error, "node-refused", problem(&error.to_string()));
            if errno != Some(libc::EPERM) {
                return finding;
            }
            pass_into_container(finding, node)
                .advise(format!("in a systemd unit, set DeviceAllow={node}"))
        }
    }
}

fn mode_allows(node: &str) -> bool {
    let (Some(us), Ok(node)) = (privilege::status(), fs::metadata(node)) else {
        return false;
    };
    let shift = match node.gid() {
        _ if node.uid() == us.fuid => 6,
        group if group == us.fgid || us.groups.contains(&group) => 3,
        _ => 0,
    };
    node.mode() >> shift & 0o6 == 0o6
}

fn no_interface(device: &PciDevice) -> Option<Finding> {
    device.interfaces.is_empty().then(|| {
        let problem = "the card's network interface is not in this network namespace";
        Finding::new(Error, "no-interface", problem)
            .run("move it here", "sudo ip link set INTERFACE netns NAMESPACE")
            .run(
                "share the host's network",
                "docker run --network host IMAGE",
            )
    })
}
