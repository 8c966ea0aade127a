//! A command under `mpirun`. Rank 0 runs it as usual, and the others compute experts for it.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use titan::internal::mpi;
use titan_ranks::{Timeout, World};

use crate::commands::{self, Cli, Command};
use crate::load;
use crate::terminal::{self, interrupt, is_follower, log};

/// How long a follower waits before it reports an error. If rank 0 has the same one, it ends the
/// job first, and the error is shown once.
const ERROR_DELAY: Duration = Duration::from_secs(1);

pub fn execute(cli: Cli) -> u8 {
    let timeout = Timeout { after: cli.general.rank_timeout, report: terminal::report };
    let mut world = match World::join(timeout) {
        Ok(world) => world,
        Err(error) => return conclude(Err(error)),
    };
    let mut code = conclude(take_part(cli, &world));
    if code == 0 {
        code = conclude(world.leave());
    }
    if code != 0 {
        world.abort(if interrupt::is_pending() { interrupt::EXIT_CODE } else { 1 });
    }
    code
}

fn conclude(outcome: Result<()>) -> u8 {
    if is_follower() {
        // What Ctrl-C means is for rank 0 to decide.
        interrupt::dismiss();
        if outcome.is_err() {
            thread::sleep(ERROR_DELAY);
        }
    }
    terminal::exit_code(outcome)
}

fn take_part(cli: Cli, world: &World) -> Result<()> {
    log::start(cli.general.verbose, cli.general.quiet);
    interrupt::listen()?;
    let (flags, watch) = match &cli.command {
        Command::Run(flags) => (&flags.shared.model, flags.shared.watch),
        Command::Chat(flags) => (&flags.model, flags.watch),
        Command::Serve(flags) => (&flags.model, flags.watch),
        Command::Score(flags) => (&flags.model, false),
        Command::Record(flags) => (&flags.model, false),
        _ => bail!("only run, score, record, serve and chat can use several ranks"),
    };
    load::share_next_model(world);
    if !is_follower() {
        return commands::dispatch(cli.command);
    }
    let mut options = load::options(flags);
    (options.watch, options.skip_tokenizer) = (watch, true);
    let engine = load::finish(load::open(&flags.source.model, &options)?, 1)?;
    mpi::follow(&engine, world.link(), interrupt::dismiss)
}
