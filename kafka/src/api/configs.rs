//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;
use kafka_protocol::messages::*;
use tailrace_kafka_store::{Topic, Topics};
use tailrace_wire::access::Rights;

use super::config_names::{OF_BROKER, OF_TOPIC};
use super::produce::unknown_topic;
use super::topic_config::{TopicConfig, list};
use crate::call::text;
use crate::{Log, Rejection};

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
/// Where a value comes from.
const SET_FOR_TOPIC: i8 = 1;
const DEFAULT: i8 = 5;
/// What an incremental change does.
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

fn find<'a>(topics: &'a Topics, kind: i8, name: &str) -> Result<&'a Topic, Rejection> {
    match kind {
        TOPIC => topics.all.get(name).ok_or_else(|| unknown_topic(name)),
        _ => Err(Rejection::new(ResponseError::InvalidRequest, "only topics have such settings")),
    }
}

/// Each name, its value and where that comes from.
pub(super) fn settings<'a>(
    defaults: &'static [(&'static str, &'static str)],
    config: &'a TopicConfig,
) -> impl Iterator<Item = (&'static str, &'a str, i8)> {
    defaults.iter().map(|&(name, default)| {
        config.0.get(name).map_or((name, default, DEFAULT), |value| (name, value, SET_FOR_TOPIC))
    })
}

pub(crate) async fn describe(
    log: &Log,
    request: DescribeConfigsRequest,
    topics: &Topics,
) -> DescribeConfigsResponse {
    let mut response = DescribeConfigsResponse::default();
    let resources = request
        .resources
        .into_iter()
        .map(|own| ((own.resource_type, own.resource_name), own.configuration_keys));
    for ((kind, name), keys) in BTreeMap::from_iter(resources) {
        let found = match find(topics, kind, &name) {
            _ if kind == BROKER => Ok((OF_BROKER, TopicConfig::default())),
            Ok(topic) => TopicConfig::load(log, topic)
                .await
                .map(|config| (OF_TOPIC, config))
                .map_err(Rejection::from),
            Err(rejection) => Err(rejection),
        };
        let (code, message) = Rejection::fields(&found);
        let (defaults, config) = found.unwrap_or_default();
        let is_wanted = |name: &str| {
            keys.as_ref().is_none_or(|keys| keys.is_empty() || keys.iter().any(|key| key == name))
        };
        let configs = settings(defaults, &config).filter(|(name, ..)| is_wanted(name)).map(
            |(name, value, source)| {
                let own = DescribeConfigsResourceResult::default()
                    .with_name(name.into())
                    .with_value(Some(text(value)));
                own.with_config_source(source).with_read_only(kind == BROKER)
            },
        );
        let result = DescribeConfigsResult::default()
            .with_resource_type(kind)
            .with_resource_name(name.clone());
        response.results.push(
            result
                .with_error_code(code)
                .with_error_message(message)
                .with_configs(configs.collect()),
        );
    }
    response
}

/// The settings that it does not name go back to their defaults.
pub(crate) async fn alter(
    log: &Log,
    request: AlterConfigsRequest,
    topics: &Topics,
    rights: Rights,
) -> AlterConfigsResponse {
    let mut response = AlterConfigsResponse::default();
    for resource in request.resources {
        let altered = async {
            Rejection::check_rights(rights, Rights::Admin)?;
            let (topic, mut config) = (
                find(topics, resource.resource_type, &resource.resource_name)?,
                TopicConfig::default(),
            );
            resource
                .configs
                .iter()
                .try_for_each(|own| config.set(&own.name, own.value.as_deref()))?;
            if request.validate_only {
                Ok(())
            } else {
                Ok(config.save(log, &topic.streams).await?)
            }
        };
        let (code, message) = Rejection::fields(&altered.await);
        let own = alter_configs_response::AlterConfigsResourceResponse::default()
            .with_error_code(code)
            .with_error_message(message);
        response.responses.push(
            own.with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    response
}

pub(crate) async fn alter_incrementally(
    log: &Log,
    request: IncrementalAlterConfigsRequest,
    topics: &Topics,
    rights: Rights,
) -> IncrementalAlterConfigsResponse {
    let mut response = IncrementalAlterConfigsResponse::default();
    for resource in request.resources {
        let altered = async {
            Rejection::check_rights(rights, Rights::Admin)?;
            let topic = find(topics, resource.resource_type, &resource.resource_name)?;
            let mut config = TopicConfig::load(log, topic).await?;
            resource.configs.iter().try_for_each(|change| apply(change, &mut config))?;
            if request.validate_only {
                Ok(())
            } else {
                Ok(config.save(log, &topic.streams).await?)
            }
        };
        let (code, message) = Rejection::fields(&altered.await);
        let own = incremental_alter_configs_response::AlterConfigsResourceResponse::default();
        let own = own.with_error_code(code).with_error_message(message);
        response.responses.push(
            own.with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    response
}

fn apply(change: &AlterableConfig, config: &mut TopicConfig) -> Result<(), Rejection> {
    let (name, value) = (change.name.as_str(), change.value.as_deref());
    match change.config_operation {
        SET => config.set(name, value),
        DELETE => config.set(name, None),
        operation @ (APPEND | SUBTRACT) => {
            let default = OF_TOPIC
                .iter()
                .find(|(known, _)| *known == name)
                .map_or("", |&(_, default)| default);
            let (present, named) =
                (config.0.get(name).map_or(default, String::as_str), value.unwrap_or_default());
            let others = list(present).filter(|&item| !list(named).any(|own| own == item));
            let items = Vec::from_iter(others.chain(list(named).filter(|_| operation == APPEND)));
            config.set(name, Some(&items.join(",")))
        }
        _ => Err(ResponseError::InvalidRequest.into()),
    }
}
