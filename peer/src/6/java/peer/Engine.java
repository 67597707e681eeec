package peer;

import org.springframework.batch.core.configuration.support.MapJobRegistry;
import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.JobExecution;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.parameters.DefaultJobParametersValidator;
import org.springframework.batch.core.job.parameters.JobParameters;
import org.springframework.batch.core.launch.support.TaskExecutorJobOperator;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.repository.dao.JacksonExecutionContextStringSerializer;
import org.springframework.batch.core.repository.support.JdbcJobRepositoryFactoryBean;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.builder.JobStepBuilder;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.repeat.RepeatStatus;

/** What is spelled differently in Spring Batch 6. */
class Engine {
    static final RepeatStatus FINISHED = RepeatStatus.FINISHED;

    final JobRepository repository;
    private final Database database;
    private final TaskExecutorJobOperator operator = new TaskExecutorJobOperator();

    Engine(Database database, boolean json) throws Exception {
        this.database = database;
        var repositories = new JdbcJobRepositoryFactoryBean();
        repositories.setDataSource(database.pool);
        repositories.setTransactionManager(database.transactions);
        if (json) {
            repositories.setSerializer(new JacksonExecutionContextStringSerializer());
        }
        repositories.afterPropertiesSet();
        repository = repositories.getObject();
        operator.setJobRepository(repository);
        operator.setJobRegistry(new MapJobRegistry()); // empty, so a stop travels through the database alone
        operator.afterPropertiesSet();
    }

    static void require(JobBuilder job, String[] parameters) {
        job.validator(new DefaultJobParametersValidator(parameters, new String[0]));
    }

    JobExecution launch(Job job, JobParameters parameters) throws Exception {
        return operator.start(job, parameters);
    }

    void stop(long executionId) throws Exception {
        operator.stop(repository.getJobExecution(executionId));
    }

    void abandon(long executionId) throws Exception {
        operator.abandon(repository.getJobExecution(executionId));
    }

    JobStepBuilder jobStep(StepBuilder step, Job child) {
        return step.job(child).operator(operator);
    }

    Step chunkStep(StepBuilder named, Chunks chunks) {
        var step = named.<Long, Long>chunk(chunks.size())
                .transactionManager(database.transactions)
                .reader(new CountingReader(chunks))
                .processor(chunks.process()::apply)
                .writer(chunk -> chunks.write().accept(chunk.getItems()));
        if (chunks.skipLimit() > 0) {
            step.faultTolerant().skip(Chunks.Skippable.class).skipLimit(chunks.skipLimit());
        }
        if (chunks.tries() > 1) {
            // Here the limit leaves out the first try.
            step.faultTolerant().retry(Chunks.Retryable.class).retryLimit(chunks.tries() - 1);
        }
        return step.build();
    }
}
