//! Flow actions: the objects by which a rule rewrites headers, or adds or takes off a tunnel.

use libc::{EINVAL, EOPNOTSUPP};

use super::call::Call;
use super::flow_matcher::table_type;
use super::flow_tables::FlowAction;
use super::kernel::Object;
use crate::card::steering::{Direction, Edit};
use crate::firmware::flow::edit::{MOST_REWRITES, modify_header, reformat};
use crate::front::host::{Outcome, require};

impl Call<'_> {
    pub fn create_modify_header(&mut self) -> Outcome {
        let [actions, kind] = [0x1001, 0x1002];
        require(self.caps().edits_frames, EOPNOTSUPP)?;
        let (list, rest) = self.request.bytes(actions).as_chunks();
        require(rest.is_empty(), EINVAL)?;
        let direction = table_type(self.request.input(kind)?)?;
        require(list.len() <= MOST_REWRITES, EOPNOTSUPP)?;
        let edit = modify_header(self.caps(), direction, list);
        self.add_flow_action(edit.or(Err(EINVAL))?)
    }

    pub fn create_reformat(&mut self) -> Outcome {
        let [kind, table, data] = [0x1001, 0x1002, 0x1003];
        require(self.caps().edits_frames, EOPNOTSUPP)?;
        let kind: u64 = self.request.input(kind)?;
        self.note(format!("type={kind}"));
        let firmware_type = match (kind, table_type(self.request.input(table)?)) {
            (0, Ok(Direction::Rx)) => return self.add_flow_action(Edit::Decap),
            (1, Ok(Direction::Tx)) => 2,
            (2, Ok(Direction::Rx)) => 3,
            (3, Ok(Direction::Tx)) => 4,
            _ => return Err(EOPNOTSUPP),
        };
        let edit = reformat(self.caps(), firmware_type, self.request.bytes(data));
        self.add_flow_action(edit.or(Err(EINVAL))?)
    }

    fn add_flow_action(&mut self, edit: Edit) -> Outcome {
        let number = match edit {
            Edit::Decap => 0,
            _ => self.device().flow_tables.next_serial(),
        };
        let handle = self.add(Object::FlowAction(FlowAction { number, edit }));
        self.request.set_handle(0x1000, handle);
        Ok(())
    }

    /// The actions that a rule names, in the card's order. It may have only one of each kind.
    pub fn flow_actions(&mut self, handles: &[u32]) -> Outcome<Vec<FlowAction>> {
        let mut actions = Vec::new();
        for &handle in handles {
            actions.push(self.flow_action(handle)?.clone());
        }
        actions.sort_by_key(|it| it.edit.stage());
        let differ = |pair: &[FlowAction]| pair[0].edit.stage() != pair[1].edit.stage();
        require(actions.windows(2).all(differ), EINVAL)?;
        Ok(actions)
    }
}
