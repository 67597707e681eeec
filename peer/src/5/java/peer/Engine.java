package peer;

import org.springframework.batch.core.Job;
import org.springframework.batch.core.JobExecution;
import org.springframework.batch.core.JobParameters;
import org.springframework.batch.core.Step;
import org.springframework.batch.core.configuration.support.MapJobRegistry;
import org.springframework.batch.core.explore.support.JobExplorerFactoryBean;
import org.springframework.batch.core.job.DefaultJobParametersValidator;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.launch.support.SimpleJobOperator;
import org.springframework.batch.core.launch.support.TaskExecutorJobLauncher;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.repository.dao.DefaultExecutionContextSerializer;
import org.springframework.batch.core.repository.dao.Jackson2ExecutionContextStringSerializer;
import org.springframework.batch.core.repository.support.JobRepositoryFactoryBean;
import org.springframework.batch.core.step.builder.JobStepBuilder;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.repeat.RepeatStatus;

/** What is spelled differently in Spring Batch 5. */
class Engine {
    static final RepeatStatus FINISHED = RepeatStatus.FINISHED;

    final JobRepository repository;
    private final Database database;
    private final TaskExecutorJobLauncher launcher = new TaskExecutorJobLauncher();
    private final SimpleJobOperator operator = new SimpleJobOperator();

    Engine(Database database, boolean json) throws Exception {
        this.database = database;
        var serializer =
                json ? new Jackson2ExecutionContextStringSerializer() : new DefaultExecutionContextSerializer();
        var repositories = new JobRepositoryFactoryBean();
        repositories.setDataSource(database.pool);
        repositories.setTransactionManager(database.transactions);
        repositories.setSerializer(serializer);
        repositories.afterPropertiesSet();
        repository = repositories.getObject();
        launcher.setJobRepository(repository);
        launcher.afterPropertiesSet();

        var explorers = new JobExplorerFactoryBean();
        explorers.setDataSource(database.pool);
        explorers.setTransactionManager(database.transactions);
        explorers.setSerializer(serializer);
        explorers.afterPropertiesSet();
        operator.setJobExplorer(explorers.getObject());
        operator.setJobRepository(repository);
        operator.setJobLauncher(launcher);
        operator.setJobRegistry(new MapJobRegistry()); // empty, so a stop travels through the database alone
        operator.afterPropertiesSet();
    }

    static void require(JobBuilder job, String[] parameters) {
        job.validator(new DefaultJobParametersValidator(parameters, new String[0]));
    }

    JobExecution launch(Job job, JobParameters parameters) throws Exception {
        return launcher.run(job, parameters);
    }

    void stop(long executionId) throws Exception {
        operator.stop(executionId);
    }

    void abandon(long executionId) throws Exception {
        operator.abandon(executionId);
    }

    JobStepBuilder jobStep(StepBuilder step, Job child) {
        return step.job(child).launcher(launcher);
    }

    Step chunkStep(StepBuilder named, Chunks chunks) {
        var step = named.<Long, Long>chunk(chunks.size(), database.transactions)
                .reader(new CountingReader(chunks))
                .processor(chunks.process()::apply)
                .writer(chunk -> chunks.write().accept(chunk.getItems()));
        if (chunks.skipLimit() > 0) {
            step = step.faultTolerant().skip(Chunks.Skippable.class).skipLimit(chunks.skipLimit());
        }
        if (chunks.tries() > 1) {
            step = step.faultTolerant().retry(Chunks.Retryable.class).retryLimit(chunks.tries());
        }
        return step.build();
    }
}
