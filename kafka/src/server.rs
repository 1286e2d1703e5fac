//! Serves requests that have been decoded and let in. It knows nothing of connections.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};
use tailrace_kafka_store::{Brokers, SlotId, Topics};
use tailrace_wire::access::Rights;

use crate::api::coordinators::Coordinators;
use crate::api::fetch::Fetch;
use crate::api::fetches::Fetches;
use crate::api::metadata::Inquiry;
use crate::api::offsets::TimeIndex;
use crate::api::produce::Production;
use crate::api::{commits, configs, groups, metadata, offsets, produce, topics};
use crate::call::{Answer, Body, Call, ConnectionId};
use crate::catalog::{Catalog, Depth, Ticket};
use crate::grant::{Grant, ScopedTopics};
use crate::request::Request;
use crate::slot::{Held, Partitions, Slots, Writing};
use crate::tails::Tails;
use crate::{Context, Log, Metrics, Script, Settings};

/// Further requests that take several steps wait. Those of closed connections count too.
const SCRIPTS_MAX: usize = 1024;

/// A request that has yet to begin.
pub(crate) struct Job {
    pub call: Call,
    pub grant: Grant,
    pub client_id: StrBytes,
    pub host: String,
    work: Work,
    ticket: Ticket,
}

impl Job {
    pub fn is_commit(&self) -> bool {
        matches!(self.work, Work::Request(Request::OffsetCommit(_)))
    }
}

enum Work {
    Request(Request),
    Production(Production),
}

/// What its connection has to know of a job that has begun.
pub(crate) enum Begun {
    Plain,
    /// The next request need not wait for its answer.
    Overlapping,
    WithFallback(Body),
}

/// What a request of several steps does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// It ends with this connection.
    Reads(ConnectionId),
    /// It runs to its end, and its answer waits until the broker's catalog has the change.
    Changes,
}

pub(crate) struct Server {
    pub settings: Settings,
    pub catalog: Catalog,
    pub metrics: Metrics,
    pub answers: Vec<Answer>,
    tails: Tails,
    slots: Slots,
    partitions: Partitions,
    productions: Vec<Production>,
    fetches: Fetches,
    scripts: Vec<(Script<Answer>, Effect)>,
    /// A client that has been told of a change has to find it in this broker's fetches.
    awaiting_refresh: Vec<(Ticket, Answer)>,
    time_index: TimeIndex,
    scoped_topics: ScopedTopics,
}

impl Server {
    pub fn new(settings: Settings) -> Self {
        let (catalog, metrics, answers, tails, partitions) = Default::default();
        let (productions, fetches, scripts, awaiting_refresh, time_index) = Default::default();
        let slots = Slots::new(settings.tuning);
        Self {
            settings,
            catalog,
            metrics,
            answers,
            tails,
            slots,
            partitions,
            productions,
            fetches,
            scripts,
            awaiting_refresh,
            time_index,
            scoped_topics: ScopedTopics::default(),
        }
    }

    pub fn handle_state(&mut self, is_serving: bool, context: &mut Context) {
        let state = context.session.cluster().clone();
        self.slots.handle_state(
            Brokers::of(&state),
            is_serving.then_some(self.settings.node),
            context,
        );
    }

    pub fn handle_close(&mut self, connection: ConnectionId, context: &mut Context) {
        self.fetches.cancel(connection, context);
        let reading =
            self.scripts.extract_if(.., |(_, effect)| *effect == Effect::Reads(connection));
        reading.for_each(|(script, _)| script.cancel(context));
    }

    pub fn begin_turn(&mut self) {
        self.partitions.begin_turn();
    }

    /// Takes what the log has said, and makes the answers that are due.
    pub fn poll(&mut self, context: &mut Context) {
        for (script, effect) in std::mem::take(&mut self.scripts) {
            self.poll_script(script, effect, context);
        }
        self.tails.poll(&mut self.catalog, context);
        if let Some(refreshed) = self.catalog.poll(context) {
            self.tails.handle_listing(&refreshed, context);
        }
        let refreshed =
            self.awaiting_refresh.extract_if(.., |(ticket, _)| self.catalog.has(*ticket));
        self.answers.extend(refreshed.map(|(_, answer)| answer));

        self.slots.poll(&mut self.tails, context);
        self.partitions.poll(context);
        self.answers
            .extend(self.slots.held.extract_if(.., |held| held.is_decided()).map(Held::release));
        for production in self.productions.extract_if(.., |production| production.is_decided()) {
            self.metrics.refused_batches += production.refused_count() as u64;
            self.answers.push(production.answer(&self.tails));
        }
        self.fetches.poll(
            (&self.catalog.topics, &mut self.tails),
            &mut self.answers,
            &mut self.metrics,
            context,
        );
    }

    fn poll_script(&mut self, mut script: Script<Answer>, effect: Effect, context: &mut Context) {
        match script.poll(context) {
            None => self.scripts.push((script, effect)),
            Some(answer) if effect == Effect::Changes => {
                self.awaiting_refresh.push((self.catalog.request(Depth::Changes), answer))
            }
            Some(answer) => self.answers.push(answer),
        }
    }

    /// Has the catalog refreshed, if the request needs that.
    pub fn admit(
        &mut self,
        call: Call,
        request: Request,
        (grant, client_id, host): (Grant, StrBytes, String),
        context: &Context,
    ) -> Job {
        use Request::*;
        let topics = &self.scoped_topics.of(&grant, &self.catalog.topics);
        let depth = match &request {
            Produce(request) => {
                let mut all = request.topic_data.iter();
                let are_known = all.all(|topic| {
                    topic
                        .partition_data
                        .iter()
                        .all(|own| topics.stream(&topic.name, own.index).is_some())
                });
                (!are_known).then_some(Depth::NewStreams)
            }
            Fetch(request) => (!Fetches::can_judge(request, topics, &mut self.tails, context.now))
                .then_some(Depth::Tails),
            // The topic may have been made again, with another stream.
            OffsetCommit(_) => Some(Depth::NewStreams),
            Metadata(_)
            | ListOffsets(_)
            | OffsetFetch(_)
            | OffsetDelete(_)
            | CreateTopics(_)
            | CreatePartitions(_)
            | DeleteTopics(_)
            | DeleteRecords(_)
            | DescribeConfigs(_)
            | AlterConfigs(_)
            | IncrementalAlterConfigs(_) => Some(Depth::Changes),
            _ => None,
        };
        let ticket = depth.map(|depth| self.catalog.request(depth)).unwrap_or_default();
        Job { call, grant, client_id, host, work: Work::Request(request), ticket }
    }

    /// Gives the job back if it has to wait.
    pub fn begin(&mut self, mut job: Box<Job>, context: &mut Context) -> Result<Begun, Box<Job>> {
        if !self.catalog.has(job.ticket) {
            return Err(job);
        }
        let (call, known) = (job.call, self.scoped_topics.of(&job.grant, &self.catalog.topics));
        match job.work {
            Work::Request(Request::Produce(request)) => {
                job.work = Work::Production(Production::new(call, *request, &job.grant, &known));
                self.begin(job, context)
            }
            Work::Production(mut production) => {
                if !production.submit(|batch| {
                    self.partitions.produce(batch, &mut self.slots, &mut self.metrics, context)
                }) {
                    job.work = Work::Production(production);
                    return Err(job);
                }
                self.productions.push(production);
                Ok(Begun::Overlapping)
            }
            Work::Request(ref request)
                if let Some((slots, is_allowed)) = slots_of(call, request, &job.grant) =>
            {
                if is_allowed
                    && slots
                        .into_iter()
                        .filter(|&slot| !self.slots.prepare(slot, Writing::Notes, context))
                        .count()
                        > 0
                {
                    return Err(job);
                }
                let error = if is_allowed {
                    ResponseError::NotCoordinator
                } else {
                    ResponseError::GroupAuthorizationFailed
                };
                let answer = |coordinators: &mut Coordinators| {
                    coordinate(&job, request, &known, &self.settings, coordinators)
                };
                let Answer(_, fallback) = answer(&mut Coordinators::new(Err(error), context.now))
                    .expect("no group has taken it");
                let mut coordinators = Coordinators::new(Ok(&mut self.slots), context.now);
                let answer = if is_allowed {
                    answer(&mut coordinators)
                } else {
                    Some(Answer(call, Body::Fallback))
                };
                let receipts = coordinators.receipts();
                self.slots.held.extend(answer.map(|answer| Held(receipts, answer)));
                Ok(Begun::WithFallback(fallback))
            }
            Work::Request(ref request)
                if self.scripts.len() >= SCRIPTS_MAX && self.takes_steps(request) =>
            {
                Err(job)
            }
            Work::Request(request) => {
                self.begin_other(call, request, (job.grant, known), context);
                Ok(Begun::Plain)
            }
        }
    }

    fn takes_steps(&self, request: &Request) -> bool {
        match request {
            Request::Metadata(request) => {
                let mut names =
                    request.topics.iter().flatten().filter_map(|topic| topic.name.as_ref());
                names.any(|name| !self.catalog.topics.all.contains_key(name.as_str()))
            }
            request => !matches!(
                request,
                Request::Fetch(_) | Request::FindCoordinator(_) | Request::DescribeCluster(_)
            ),
        }
    }

    fn begin_other(
        &mut self,
        call: Call,
        request: Request,
        (grant, known): (Grant, Rc<Topics>),
        context: &mut Context,
    ) {
        use Request::*;
        let (rights, state) = (grant.rights, context.session.cluster());
        match request {
            Fetch(request) => {
                let fetch = self::Fetch::new(call, *request, &known, &self.slots, context.now);
                self.fetches.add(call.connection, fetch, &self.tails);
            }
            Metadata(request) => {
                self.answer_metadata(Inquiry::new(call, *request, grant), known, context)
            }
            FindCoordinator(request) => {
                self.answers.push(metadata::find_coordinator(call, *request, state))
            }
            DescribeCluster(request) => self
                .answers
                .push(call.answer(&metadata::describe_cluster(&request, state, &self.settings))),
            InitProducerId(request) => {
                let (cluster, is_transactional) = (
                    self.settings.cluster,
                    request.transactional_id.is_some_and(|id| !id.is_empty()),
                );
                self.run(call, Effect::Reads(call.connection), async move |log| {
                    produce::init_producer_id(log, cluster, (is_transactional, rights)).await
                });
            }
            ListOffsets(request) => {
                let index = self.time_index.clone();
                self.run(call, Effect::Reads(call.connection), async |log| {
                    offsets::list_offsets(log, *request, (known, index)).await
                });
            }
            DescribeConfigs(request) => {
                self.run(call, Effect::Reads(call.connection), async move |log| {
                    configs::describe(log, *request, &known).await
                })
            }
            AlterConfigs(request) => self.run(call, Effect::Changes, async move |log| {
                configs::alter(log, *request, &known, rights).await
            }),
            IncrementalAlterConfigs(request) => self.run(call, Effect::Changes, async move |log| {
                configs::alter_incrementally(log, *request, &known, rights).await
            }),
            CreateTopics(request) => self.run(call, Effect::Changes, async move |log| {
                topics::create(log, *request, &known, &grant).await
            }),
            CreatePartitions(request) => self.run(call, Effect::Changes, async move |log| {
                topics::grow(log, *request, &known, rights).await
            }),
            DeleteTopics(request) => self.run(call, Effect::Changes, async move |log| {
                topics::delete(log, *request, &known, rights).await
            }),
            DeleteRecords(request) => self.run(call, Effect::Changes, async move |log| {
                topics::trim(log, *request, &known, rights).await
            }),
            _ => unreachable!("its connection or a slot has answered it"),
        }
    }

    fn answer_metadata(&mut self, inquiry: Inquiry, known: Rc<Topics>, context: &Context) {
        let missing = inquiry.missing(&known);
        if missing.is_empty() {
            return self.answers.push(inquiry.answer(
                &known,
                context.session.cluster(),
                &self.settings,
            ));
        }
        let settings = self.settings.clone();
        self.scripts.push((
            Script::new(async move |log| {
                inquiry.create_and_answer(log, missing, &known, settings).await
            }),
            Effect::Changes,
        ));
    }

    fn run<R: Encodable + HeaderVersion>(
        &mut self,
        call: Call,
        effect: Effect,
        body: impl AsyncFnOnce(&Log) -> R + 'static,
    ) {
        self.scripts.push((Script::new(async move |log| call.answer(&body(log).await)), effect));
    }
}

/// The slots that a request about groups needs, and whether it is allowed.
fn slots_of(call: Call, request: &Request, grant: &Grant) -> Option<(Vec<SlotId>, bool)> {
    use Request::*;
    let (groups, rights) = match request {
        JoinGroup(request) => (vec![&request.group_id], Rights::Write),
        SyncGroup(request) => (vec![&request.group_id], Rights::Write),
        Heartbeat(request) => (vec![&request.group_id], Rights::Write),
        LeaveGroup(request) => (vec![&request.group_id], Rights::Write),
        OffsetCommit(request) => (vec![&request.group_id], Rights::Write),
        OffsetDelete(request) => (vec![&request.group_id], Rights::Write),
        OffsetFetch(request) if call.version < commits::FETCH_SEVERAL => {
            (vec![&request.group_id], Rights::Read)
        }
        OffsetFetch(request) => {
            (request.groups.iter().map(|group| &group.group_id).collect(), Rights::Read)
        }
        DescribeGroups(request) => (request.groups.iter().collect(), Rights::Read),
        DeleteGroups(request) => (request.groups_names.iter().collect(), Rights::Admin),
        ListGroups(_) => return Some((SlotId::all().collect(), true)),
        _ => return None,
    };
    let is_allowed = grant.rights >= rights && groups.iter().all(|group| grant.covers(group));
    Some((groups.into_iter().map(|group| SlotId::of_group(group)).collect(), is_allowed))
}

/// `None` if a group has taken the request, and answers it.
fn coordinate(
    job: &Job,
    request: &Request,
    topics: &Topics,
    settings: &Settings,
    coordinators: &mut Coordinators,
) -> Option<Answer> {
    use Request::*;
    let call = job.call;
    Some(match request {
        JoinGroup(request) => {
            let unique =
                format!("{:016x}-{}-{}", settings.listener.boot.0, call.connection.0, call.number);
            let client = groups::Client { id: &job.client_id, host: &job.host, unique };
            return groups::join(call, request, &client, coordinators);
        }
        SyncGroup(request) => return groups::sync(call, request, coordinators),
        Heartbeat(request) => call.answer(&groups::heartbeat(request, coordinators)),
        LeaveGroup(request) => call.answer(&groups::leave(call, request, coordinators)),
        ListGroups(request) => call.answer(&groups::list(request, &job.grant, coordinators)),
        DescribeGroups(request) => call.answer(&groups::describe(request, coordinators)),
        DeleteGroups(request) => call.answer(&groups::delete(request, coordinators)),
        OffsetCommit(request) => call.answer(&commits::commit(request, topics, coordinators)),
        OffsetFetch(request) => call.answer(&commits::fetch(call, request, topics, coordinators)),
        OffsetDelete(request) => call.answer(&commits::delete(request, topics, coordinators)),
        _ => unreachable!("it is not about groups"),
    })
}
