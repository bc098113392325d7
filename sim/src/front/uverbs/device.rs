//! What the kernel does for a whole device: taking it on, its counter, and its loopback.

use super::commands::give;
use super::kernel::{Card, Context, Entry, IbDevice, Object};
use crate::card::PortCounters;
use crate::firmware::objects::KERNEL;
use crate::firmware::{Kind, Message, header, rq, users};
use crate::front::host::{Device, Outcome};

/// Of completions.
pub(super) const VECTORS: u32 = 8;

/// The EQs before these are for commands, pages and other events.
pub(super) fn eqn(vector: u32) -> u32 {
    4 + vector
}

/// Takes on the card's next function.
pub(crate) fn probe(card: &mut Card, device: &Device) -> Outcome {
    let (kernel, mut netdevs) = (&mut card.interrupts, device.ports.clone());
    netdevs.sort_by_key(|netdev| netdev.number);
    let mut new = IbDevice {
        spec: device.spec.clone(),
        node_guid: device.node_guid(),
        ports: netdevs.iter().map(|netdev| netdev.port).collect(),
        ..IbDevice::default()
    };
    // They need no rings, as events come to this kernel as calls.
    for eq in (0..VECTORS).map(eqn) {
        new.firmware
            .objects
            .insert((Kind::Eq, eq), KERNEL, 0, Vec::new());
    }
    let function = kernel.devices.len();
    kernel.devices.push(new);
    kernel
        .netdevs
        .extend(netdevs.into_iter().map(|it| (it.port, it)));

    let mut create =
        |command| Outcome::Ok(header::NUMBER.get(&give(card, function, KERNEL, command)?));
    let counter = create(Message::about(rq::ALLOC_Q_COUNTER, 0))?;
    let user = Message::new(users::CREATE_UCTX, users::UCTX_BYTES);
    let user = device.caps.devx.then(|| create(user)).transpose()?;
    let new = &mut card.interrupts.devices[function];
    (new.queue_counter, new.lent_uid) = (counter, user.map(|uid| uid as u16));
    Ok(())
}

/// A function's first port shows the kernel's queue counter.
pub(crate) fn port_counters(card: &mut Card, port: usize) -> PortCounters {
    let counter = card.interrupts.devices.get(port).map(|it| it.queue_counter);
    let query = |number| Message::new(rq::QUERY_Q_COUNTER, 32).with(rq::QUERIED_COUNTER, number);
    let reply = counter.and_then(|number| give(card, port, KERNEL, query(number)).ok());
    card.ports[port].hardware_counters(reply.map_or(0, |it| rq::OUT_OF_BUFFER.get(&it)))
}

/// The vport loops frames back while two programs have it open, or a verbs QP asks for that.
pub(super) fn settle_loopback(card: &mut Card, function: usize) {
    let contexts = || {
        let all = card.interrupts.contexts.iter().map(|(_, context)| context);
        all.filter(|it| it.function == function && it.transport_domain.is_some())
    };
    let asks = |(_, it): (_, &Entry)| matches!(it.object, Object::Qp(qp) if qp.loops_back);
    let has_asker = |context: &Context| context.objects.iter().any(asks);
    card.functions[function].local_loopback = contexts().count() > 1 || contexts().any(has_asker);
}
