package peer;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.StreamSupport;
// Whole packages, because version 6 moved Job and Step from the first into the other two.
import org.springframework.batch.core.*;
import org.springframework.batch.core.job.*;
import org.springframework.batch.core.step.*;
import org.springframework.batch.core.job.builder.FlowBuilder;
import org.springframework.batch.core.job.builder.FlowJobBuilder;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.builder.JobFlowBuilder;
import org.springframework.batch.core.job.builder.SimpleJobBuilder;
import org.springframework.batch.core.job.flow.Flow;
import org.springframework.batch.core.job.flow.FlowExecutionStatus;
import org.springframework.batch.core.job.flow.JobExecutionDecider;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.core.task.SimpleAsyncTaskExecutor;

/** Builds the jobs that one scenario describes. tests/spring/language.py defines the description. */
class ScenarioJobs {
    final Map<String, Job> byName = new HashMap<>();
    private final Map<String, Object> states = new HashMap<>();
    private final Map<String, Integer> calls = new ConcurrentHashMap<>();
    private final Scenario scenario;
    private final Database database;
    private final Engine engine;

    ScenarioJobs(Scenario scenario, Database database, Engine engine) {
        this.scenario = scenario;
        this.database = database;
        this.engine = engine;
    }

    Job define(JsonNode job) {
        var name = job.get("name").asText();
        var builder = new JobBuilder(scenario.jobName(name), engine.repository);
        var required = new ArrayList<String>();
        job.get("identity").forEach(parameter -> required.add(parameter.asText()));
        Engine.require(builder, required.toArray(String[]::new));
        if (!job.get("restartable").asBoolean()) {
            builder.preventRestart();
        }
        var steps = job.get("steps");
        if (isPlainSequence(steps)) {
            var sequence = new SimpleJobBuilder(builder);
            steps.forEach(step -> sequence.next((Step) state(step)));
            byName.put(name, sequence.build());
        } else {
            byName.put(name, wired(new JobFlowBuilder(new FlowJobBuilder(builder)), steps).build());
        }
        return byName.get(name);
    }

    private boolean isPlainSequence(JsonNode steps) {
        return StreamSupport.stream(steps.spliterator(), false)
                .allMatch(step -> step.get("on").isEmpty() && state(step) instanceof Step);
    }

    private <T> T wired(FlowBuilder<T> flow, JsonNode steps) {
        steps.forEach(this::state); // so that a route can name a later one
        wire(flow, steps, FlowBuilder.TransitionBuilder::end);
        return flow.build();
    }

    private interface Target {
        void follow(FlowBuilder.TransitionBuilder<?> transition);
    }

    /** Where a step has no route of its own, it gets the two that the builder's `next` would give it. */
    private void wire(FlowBuilder<?> flow, JsonNode steps, Target last) {
        for (int index = 0; index < steps.size(); index++) {
            var step = steps.get(index);
            var next = steps.has(index + 1) ? to(state(steps.get(index + 1))) : last;
            var routes = step.get("on");
            for (var entry : routes.properties()) {
                var detour = entry.getValue().get("steps");
                var end = endOf(entry.getValue(), next);
                (detour.isEmpty() ? end : to(state(detour.get(0)))).follow(on(flow, step, entry.getKey()));
                wire(flow, detour, end);
            }
            if (!routes.has("*") && !(state(step) instanceof JobExecutionDecider)) {
                if (!routes.has("COMPLETED")) {
                    next.follow(on(flow, step, "COMPLETED"));
                }
                on(flow, step, "*").fail();
            }
        }
    }

    private Target endOf(JsonNode route, Target next) {
        var argument = route.get("argument").asText();
        return switch (route.get("then").asText()) {
            case "end" -> transition -> transition.end(argument);
            case "fail" -> FlowBuilder.TransitionBuilder::fail;
            case "stop" -> transition -> transition.stopAndRestart((Step) states.get(argument));
            case "jump" -> to(states.get(argument));
            default -> next;
        };
    }

    private FlowBuilder.TransitionBuilder<?> on(FlowBuilder<?> flow, JsonNode step, String pattern) {
        var state = state(step);
        if (state instanceof JobExecutionDecider decider) {
            return flow.from(decider).on(pattern);
        }
        return (state instanceof Flow split ? flow.from(split) : flow.from((Step) state)).on(pattern);
    }

    private static Target to(Object state) {
        if (state instanceof JobExecutionDecider decider) {
            return transition -> transition.to(decider);
        }
        if (state instanceof Flow split) {
            return transition -> transition.to(split);
        }
        return transition -> transition.to((Step) state);
    }

    /** A Step, a decider or the Flow of a split. The builder tells them apart by identity, so each is made once. */
    private Object state(JsonNode step) {
        var name = step.get("name").asText();
        if (!states.containsKey(name)) {
            states.put(name, build(name, step));
        }
        return states.get(name);
    }

    private Object build(String name, JsonNode step) {
        var named = new StepBuilder(name, engine.repository)
                .allowStartIfComplete(step.get("rerun").asBoolean())
                .startLimit(step.get("start_limit").asInt(Integer.MAX_VALUE));
        return switch (step.get("kind").asText()) {
            case "task" -> named.tasklet(
                            (contribution, context) -> {
                                contribution.setExitStatus(new ExitStatus(work(step, contribution.getStepExecution())));
                                return Engine.FINISHED;
                            },
                            database.transactions)
                    .build();
            case "decision" -> (JobExecutionDecider) (job, previous) -> new FlowExecutionStatus(answer(step));
            case "chunks" -> engine.chunkStep(named, chunks(step));
            case "child" -> engine.jobStep(named, define(step.get("job"))).build();
            case "flow" -> named.flow(wired(new FlowBuilder<Flow>(name), step.get("steps"))).build();
            case "split" -> split(name, step.get("branches"));
            default -> throw new IllegalArgumentException(step.toString());
        };
    }

    private Flow split(String name, JsonNode branches) {
        var flows = new ArrayList<Flow>();
        branches.forEach(branch -> flows.add(wired(new FlowBuilder<Flow>(name + flows.size()), branch)));
        return new FlowBuilder<Flow>(name)
                .split(new SimpleAsyncTaskExecutor())
                .add(flows.toArray(Flow[]::new))
                .build();
    }

    private int earlierCalls(String place) {
        return calls.merge(place, 1, Integer::sum) - 1;
    }

    private String answer(JsonNode step) {
        var answers = step.get("answers");
        var answer = answers.get(Math.min(earlierCalls(step.get("name").asText()), answers.size() - 1));
        if (answer.isObject()) {
            scenario.meanwhile(answer);
            return "COMPLETED";
        }
        if (answer.asText().equals("raise")) {
            throw new IllegalStateException("The scenario asks for a failure.");
        }
        return answer.asText();
    }

    private String work(JsonNode step, StepExecution execution) {
        var shown = step.get("shows").asText();
        var saw = execution.getStepName() + " saw ";
        if (shown.equals("note")) {
            scenario.observe(saw + "note=" + execution.getJobParameters().getString("note", "nothing"));
        } else if (shown.equals("contexts")) {
            var own = execution.getExecutionContext();
            var shared = execution.getJobExecution().getExecutionContext();
            scenario.observe(saw + "step=" + own.getInt("visits", 0) + " job=" + shared.getInt("visits", 0));
            List.of(own, shared).forEach(context -> context.putInt("visits", context.getInt("visits", 0) + 1));
        }
        if (step.hasNonNull("code_so_far")) {
            execution.setExitStatus(new ExitStatus(step.get("code_so_far").asText()));
        }
        return answer(step);
    }

    private Chunks chunks(JsonNode step) {
        var filtered = new ArrayList<Long>();
        step.get("filtered").forEach(number -> filtered.add(number.asLong()));
        return new Chunks(
                step.get("count").asLong(),
                5,
                number -> pass(step, "read", number),
                number -> filtered.contains(pass(step, "process", number)) ? null : number,
                numbers -> numbers.forEach(number -> scenario.write(pass(step, "write", number))),
                step.get("skip_limit").asInt(),
                step.get("tries").asInt());
    }

    private Long pass(JsonNode step, String phase, Long number) {
        for (var event : step.get("events")) {
            if (event.get("phase").asText().equals(phase)
                    && event.get("number").asLong() == number
                    && earlierCalls(step.get("name") + phase + number) < event.get("times").asInt()) {
                var effect = event.get("effect");
                switch (effect.asText()) {
                    case "skippable" -> throw new Chunks.Skippable();
                    case "retryable" -> throw new Chunks.Retryable();
                    case "raise" -> throw new IllegalStateException("The scenario asks for a failure.");
                    default -> scenario.meanwhile(effect);
                }
            }
        }
        return number;
    }
}
