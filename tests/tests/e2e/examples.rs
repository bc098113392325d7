//! The programs in `examples/`, each run on a simulated card.

use pollux_tests::built::{example, on_simulator, pollux_path, simulator_library};
use pollux_tests::capture::{Scratch, assert_same};
use pollux_tests::frames;
use pollux_tests::namespace::Namespace;
use pollux_tests::process::{Running, run};

#[test]
fn l2fwd_forwards_with_new_addresses() {
    let frames = frames::mixed(2000, 7);
    let scratch = Scratch::with_input(&frames);
    let mut command = on_simulator(&["rx=in.pcap,release=go", "tx=out.pcap"], example("l2fwd"));
    let mut forwarder = Running::spawn(command.args(["7f:00.0", "7f:00.1"]).current_dir(&scratch));
    scratch.release_on(&mut forwarder, "forwarding");
    forwarder.wait_until("forwarding all", |_| scratch.output_is_complete());
    let output = scratch.take_output();
    let addresses = [&[2, 0, 0, 0, 0, 1], &output[0][6..12]].concat();
    assert_ne!(addresses[6..], frames::SOURCE_MAC);
    let readdressed = frames
        .iter()
        .map(|frame| [&addresses, &frame[12..]].concat());
    assert_same(&output, &readdressed.collect::<Vec<_>>());
}

#[test]
fn capture_writes_the_first_frames_and_overwrites_nothing() {
    let frames = frames::mixed(2000, 8);
    let scratch = Scratch::with_input(&frames);
    let mut command = on_simulator(&["rx=in.pcap,release=go"], example("capture"));
    command
        .args(["simeth0", "1500", "out.pcap"])
        .current_dir(&scratch);
    let mut capture = Running::spawn(&mut command);
    scratch.release_on(&mut capture, "capturing on");
    capture.finish().succeeded().printed("1500 frames captured");
    run(&mut command).failed_with("exists");
    assert_same(&scratch.take_output(), &frames[..1500]);
}

#[test]
fn the_async_receiver_wakes_for_every_frame() {
    let frames = frames::mixed(5000, 9);
    let scratch = Scratch::with_input(&frames);
    let mut command = on_simulator(&["rx=in.pcap,release=go"], example("async_receiver"));
    let mut receiver = Running::spawn(command.args(["mlx5_0", "5000"]).current_dir(&scratch));
    scratch.release_on(&mut receiver, "receiving on");
    receiver
        .finish()
        .succeeded()
        .printed(&format!("5000 frames, {} bytes", frames.concat().len()));
}

#[test]
fn curl_fetches_pages_from_the_smoltcp_server() {
    let network = Namespace::isolated();
    let mut command = network.command(pollux_path());
    command.env("POLLUX_SIM_LIBRARY", simulator_library());
    command
        .args(["run", "--sim", "tap=web", "--"])
        .arg(example("http_server"));
    let mut server = Running::spawn(command.args(["7f:00.0", "10.9.0.2/24"]));
    server.wait_for_output("serving http://10.9.0.2/");
    network.shell("ip address add 10.9.0.1/24 dev web");
    // More pages than the server has sockets.
    let pages = network.shell("curl -sS --noproxy '*' --max-time 60 'http://10.9.0.2/[1-40]'");
    assert_eq!(pages.stdout.matches("Hello from Pollux\n").count(), 40);
}
