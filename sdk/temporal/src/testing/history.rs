//! Histories as files, in the JSON that `temporal workflow show -o json` writes.

use std::error::Error;
use std::sync::LazyLock;

use prost_reflect::{DescriptorError, DescriptorPool, DeserializeOptions, DynamicMessage};
use serde_json::Value;
use temporalio_common::protos::temporal::api::history::v1::History;

pub(super) type Cause = Box<dyn Error + Send + Sync>;

static POOL: LazyLock<Result<DescriptorPool, DescriptorError>> =
    LazyLock::new(|| DescriptorPool::decode(&include_bytes!(env!("TEMPORAL_DESCRIPTORS"))[..]));

/// Fields that a newer server has added are skipped.
pub(super) fn parse(text: &str) -> Result<History, Cause> {
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let lenient = DeserializeOptions::new().deny_unknown_fields(false);
    let message = DynamicMessage::deserialize_with_options(descriptor()?, &mut json, &lenient)?;
    json.end()?;
    Ok(message.transcode_to()?)
}

/// The history's JSON, without the names of the machines that made it.
pub(super) fn anonymous(history: &History) -> Result<String, Cause> {
    let mut message = DynamicMessage::new(descriptor()?);
    message.transcode_from(history)?;
    let mut json = serde_json::to_value(message)?;
    scrub(&mut json);
    Ok(format!("{json:#}\n"))
}

fn descriptor() -> Result<prost_reflect::MessageDescriptor, Cause> {
    let pool = POOL.as_ref().map_err(ToString::to_string)?;
    Ok(pool.get_message_by_name("temporal.api.history.v1.History").ok_or("no descriptor")?)
}

/// A worker's identity is its process and host, and its sticky task queue is named for that.
fn scrub(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(scrub),
        Value::Object(fields) => {
            fields.remove("identity");
            if fields.get("kind").is_some_and(|kind| kind == "TASK_QUEUE_KIND_STICKY") {
                fields.insert("name".into(), "sticky".into());
            }
            fields.values_mut().for_each(scrub);
        }
        _ => {}
    }
}
