//! Puts code around the calls of a service. Its readiness stays its own, so a full worker is still busy.

use std::task::{Context, Poll};

use tower::Service;
use tower::util::BoxCloneSyncService as Boxed;

pub(super) fn around<Request: 'static, Reply: 'static, Error: 'static, Work>(
    service: Boxed<Request, Reply, Error>,
    call: impl Fn(&mut Boxed<Request, Reply, Error>, Request) -> Work + Clone + Send + Sync + 'static,
) -> Boxed<Request, Reply, Error>
where
    Work: Future<Output = Result<Reply, Error>> + Send + 'static,
{
    Boxed::new(Around { service, call })
}

#[derive(Clone)]
struct Around<Inner, Call> {
    service: Inner,
    call: Call,
}

impl<Request, Inner, Call, Work> Service<Request> for Around<Inner, Call>
where
    Inner: Service<Request>,
    Call: Fn(&mut Inner, Request) -> Work,
    Work: Future<Output = Result<Inner::Response, Inner::Error>>,
{
    type Response = Inner::Response;
    type Error = Inner::Error;
    type Future = Work;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Work {
        (self.call)(&mut self.service, request)
    }
}
